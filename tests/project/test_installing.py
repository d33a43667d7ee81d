"""The package works outside the checkout: as a wheel, from git, and as a pre-commit hook."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tfconf.cli import pre_commit_hook

from support import manual
from support.shell import GIT, ROOT
from support.toolkits import link_packages


def lend_tensorflow(venv):
    """Gives a venv this Python's packages, but for tfconf. They stay outside it, so that no installer removes them."""
    lent = venv.parent / "lent"
    link_packages(lent, without=("tfconf",))
    [site] = venv.glob("lib/*/site-packages")
    (site / "lent.pth").write_text(f"{lent}\n")


@pytest.mark.installs
@pytest.mark.tensorflow
def test_all_four_ways_work_once_installed(sh, repository):
    sh.import_quickly()
    sh.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    install = [sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile"]
    sh.env["PATH"] = f"{sh.folder}/venv/bin:{sh.env['PATH']}"
    sh.run(sys.executable, "-m", "build", "--outdir", "dist", repository)  # It builds the wheel from the sdist.
    sh.run(*install, *sh.folder.glob("dist/*.whl"))

    assert "pip install tensorflow" in sh.tfconf("apply", code=1).err
    assert "TensorFlow is not installed" in sh.tfconf("doctor", code=1).out
    [site] = sh.folder.glob("venv/lib/*/site-packages")
    lend_tensorflow(sh.folder / "venv")

    assert sh.tfconf("schema").json["title"] == "tfconf profile"
    sh.write("p.yaml", "extends: deterministic")
    assert sh.tfconf("apply", "p.yaml", "--json").json["settings"]["runtime.seed"]["status"] == "observed"
    script = """
        import random, sys, tensorflow
        tell(seeded=random.random() == random.Random(0).random(), ours=sys.modules["tfconf"].__file__)
    """
    for way in ("command", "variable", "python"):
        assert sh.under("extends: deterministic", script, way).seen == {
            "seeded": True,
            "ours": f"{site}/tfconf/__init__.py",
        }


TRAIN = """
    import sys, tensorflow as tf
    from watch import tell
    tell(threads=tf.config.threading.get_intra_op_parallelism_threads(), ours=sys.modules["tfconf"].__file__)
"""


@pytest.fixture
def follow(sh, repository):
    """Returns a function that runs the commands under a heading of install.md, in a venv that has only TensorFlow."""
    sh.import_quickly()
    sh.write("train.py", TRAIN)
    sh.run(sys.executable, "-m", "venv", ".venv")
    lend_tensorflow(sh.folder / ".venv")
    sh.env["PATH"] = f"{sh.folder}/.venv/bin:{sh.folder}/tools/bin:{sh.env['PATH']}"

    def run(heading):
        commands = "".join(manual.texts(manual.section("install.md", heading), "sh"))
        return sh.run("bash", "-ec", commands.replace(manual.ADDRESS, f"file://localhost{repository}"))

    return run


@pytest.fixture
def uv(sh, follow):
    sh.run("pip", "install", "--target", "tools", "uv")
    folders = {"UV_CACHE_DIR": "cache", "UV_TOOL_DIR": "tools/venvs", "UV_TOOL_BIN_DIR": "tools/bin"}
    sh.env |= {name: str(sh.folder / folder) for name, folder in folders.items()} | {"UV_PYTHON_DOWNLOADS": "never"}


def assert_configured(job, by):
    """Checks that train.py ran under a profile, and that the copy of tfconf in this folder applied it."""
    assert job.seen["threads"] > 0
    assert Path(job.seen["ours"]).is_relative_to(by)


@pytest.mark.installs
@pytest.mark.tensorflow
def test_pip_installs_from_a_git_address(sh, follow):
    follow("With pip")
    [site] = sh.folder.glob(".venv/lib/*/site-packages")
    assert "vcs_info" in next(site.glob("tfconf-*/direct_url.json")).read_text()
    assert_configured(sh.tfconf("apply", "cpu", "--", "python", "train.py"), by=site)
    assert_configured(sh.run("python", "train.py", env={"TFCONF_PROFILE": "cpu"}), by=site)

    assert sh.run("python", "-c", "import sys; print('tfconf' in sys.modules)").out == "False\n"
    sh.run("pip", "uninstall", "--yes", "tfconf")
    assert list(site.glob("tfconf*")) == []


@pytest.mark.installs
@pytest.mark.tensorflow
def test_uv_adds_it_to_a_project(sh, follow, uv):
    sh.run("uv", "init", "--bare", "--name", "mine")
    assert_configured(follow("With uv"), by=sh.folder / ".venv")


@pytest.mark.installs
@pytest.mark.tensorflow
def test_as_a_tool_it_configures_a_python_that_lacks_it(sh, follow, uv):
    assert_configured(follow("As a tool"), by=sh.folder / "tools")
    sh.run("python", "-c", "import tfconf", code=1)


@pytest.mark.installs
@pytest.mark.tensorflow
def test_the_lines_for_an_image_install_a_wheel(sh, follow):
    """The tests have no Docker, so a shell carries out the Dockerfile's lines."""
    follow("In an image")
    [dockerfile] = manual.texts(manual.section("install.md", "In an image"), "dockerfile")
    script = re.sub(r"(?m)^COPY .*|^RUN ", "", dockerfile).replace("ENV ", "export ")
    assert_configured(sh.run("bash", "-ec", f"{script}python train.py"), by=sh.folder / ".venv")


class Project:
    """A user's repository that has the hook."""

    def __init__(self, sh, repository):
        self.sh, self.repository = sh, repository

    def create(self, files, *hooks):
        hooks = [{"id": "tfconf-validate"} | hook for hook in hooks or [{}]]
        commit = self.sh.run("git", "rev-parse", "HEAD", cwd=self.repository).out.strip()
        config = {"repos": [{"repo": str(self.repository), "rev": commit, "hooks": hooks}]}
        self.sh.write("project/.pre-commit-config.yaml", json.dumps(config))
        self.git("init")
        self.stage(files)
        self.git("commit", "-m", "Begin")

    def stage(self, files):
        for name, text in files.items():
            self.sh.write(f"project/{name}", text)
        self.git("add", ".")

    def git(self, *arguments):
        self.sh.run(*GIT, *arguments, cwd=self.sh.folder / "project")

    def check(self, *flags, code=0):
        return self.sh.run("pre-commit", "run", "--verbose", *flags, code=code, cwd=self.sh.folder / "project").out


@pytest.fixture
def project(sh, repository, hook_cache):
    sh.env["PRE_COMMIT_HOME"] = str(hook_cache)
    return Project(sh, repository)


@pytest.mark.installs
def test_the_pre_commit_hook(project, hook_cache):
    taken = ["profiles/a.yaml", "deep/profiles/b.yml", "job.tfconf.yaml"]
    project.create(dict.fromkeys([*taken, "compose.yaml", "myprofiles/c.yaml"], "services: {}"))
    lines = project.check("--all-files", code=1).splitlines()
    assert sorted(line.split(":")[0] for line in lines if "unknown key" in line) == sorted(taken)

    project.stage({"yaml.py": "raise SystemExit('shadowed')"})  # No profile changes, so their faults block nothing.
    assert "Passed" in project.check()
    project.stage(dict.fromkeys(taken, "extends: gpu-prod"))
    assert "3 profiles valid" in project.check()
    sites = hook_cache.glob("*/py_env*/lib/*/site-packages")  # Other tests may have left theirs in the cache.
    assert {(site / "tensorflow").exists() for site in sites} == {False}


@pytest.mark.installs
def test_the_manual_s_lines_for_the_hook_work(project, repository):
    [config] = manual.texts(manual.section("check-profiles.md", "At each commit"), "yaml")
    project.create({})
    project.stage({".pre-commit-config.yaml": config.replace(manual.ADDRESS, str(repository))})
    project.stage({"profiles/a.yaml": "extends: cpu"})
    assert "1 profile valid" in project.check()


FAMILY = {
    "common/base.yaml": "threads: {blas: 1}",
    "profiles/middle.yaml": "extends: ../common/base.yaml",
    "profiles/prod.yaml": "extends: middle\nmemory: {limit: 1GiB}",
    "job.tfconf.yaml": "extends: ./profiles/middle.yaml",
    "profiles/other.yaml": "extends: cpu",
}


@pytest.mark.installs
def test_the_hook_checks_the_profiles_that_extend_a_changed_file(project):
    project.create(FAMILY)
    project.stage({"common/base.yaml": "threads: {blas: 2}"})
    assert "3 profiles valid" in project.check()
    project.stage({"common/base.yaml": "memory: {split: [1GiB]}"})
    assert "profiles/prod.yaml:2" in project.check(code=1)


@pytest.mark.installs
@pytest.mark.parametrize("change", [["rm"], ["mv", "profiles/new.yaml"]], ids=["deleted", "renamed"])
def test_the_hook_notices_that_a_base_is_gone(project, change):
    project.create(FAMILY)
    project.git(change[0], "profiles/middle.yaml", *change[1:])
    complaint = 'profiles/prod.yaml:1:1: extends: no profile named "middle"'
    assert complaint in project.check(code=1)
    project.git("commit", "-m", "Change")
    assert complaint in project.check("--from-ref", "HEAD~", "--to-ref", "HEAD", code=1)


@pytest.mark.installs
def test_the_hook_finds_dependent_profiles_under_another_configuration_or_none(project):
    project.create(FAMILY | {"conf/x.yaml": "extends: ../common/base.yaml"}, {"files": "^conf/"})
    project.git("mv", ".pre-commit-config.yaml", "other.yaml")
    project.git("rm", "common/base.yaml")
    assert re.findall(r"^(\S+):1:1: ", project.check("--config", "other.yaml", code=1), re.MULTILINE) == ["conf/x.yaml"]
    hook = [sys.executable, "-m", "tfconf.cli.pre_commit_hook"]  # This is how `try-repo` runs it.
    assert "profiles/middle.yaml:1" in project.sh.run(*hook, cwd=project.sh.folder / "project", code=1).err


@pytest.mark.installs
def test_the_hook_compares_two_refs_that_have_no_merge_base(project):
    project.create(FAMILY)
    project.git("tag", "before")
    project.git("checkout", "--orphan", "unrelated")
    project.git("rm", "-f", "profiles/middle.yaml")
    project.git("commit", "-m", "Begin again")
    output = project.check("--from-ref", "before", "--to-ref", "HEAD", code=1)
    assert 'profiles/prod.yaml:1:1: extends: no profile named "middle"' in output


@pytest.mark.installs
def test_the_hook_stays_out_of_a_checkout(project):
    project.create(FAMILY)
    project.sh.run("pre-commit", "install", "--hook-type", "post-checkout", cwd=project.sh.folder / "project")
    project.git("worktree", "add", "../second")
    assert "tfconf validate" not in project.check("--hook-stage", "post-checkout")
    assert "tfconf validate" in project.check("--hook-stage", "pre-push")


@pytest.mark.installs
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PRE_COMMIT_FROM_REF": "absent", "PRE_COMMIT_TO_REF": "HEAD"}, "`git diff` failed: fatal: bad revision"),
        ({"PRE_COMMIT_FROM_REF": "HEAD", "PRE_COMMIT_TO_REF": "HEAD", "GIT_INDEX_FILE": "job.tfconf.yaml"}, "index"),
        ({"GIT_DIR": "absent"}, "`git diff` failed"),
        ({"PATH": "absent"}, "git cannot be run: No such file"),
    ],
    ids=["unknown ref", "damaged index", "no repository", "no git"],
)
def test_any_failure_of_git_fails_the_hook_and_is_named(project, env, cause):
    project.create(FAMILY)
    hook = [sys.executable, "-m", "tfconf.cli.pre_commit_hook"]
    [line] = project.sh.run(*hook, env=env, cwd=project.sh.folder / "project", code=1).err.splitlines()
    assert "cannot tell which profiles the change affects" in line
    assert cause in line


@pytest.mark.installs
def test_the_hook_keeps_to_the_user_s_files_and_arguments(project):
    children = dict.fromkeys(
        ["conf/prod.yaml", "conf/draft.yaml", "profiles/x.yaml", "b/y.yaml"], "extends: ../base.yaml"
    )
    ours = {"files": "^conf/", "exclude": "draft", "args": ["--json"]}
    project.create(children | {"base.yaml": ""}, ours, {"files": "^b/"})
    project.git("rm", "base.yaml")
    output = project.check(code=1)
    assert re.findall('"file": "(.*)"', output) == ["conf/prod.yaml"]
    assert re.findall(r"^(\S+):1:1: ", output, re.MULTILINE) == ["b/y.yaml"]


@pytest.mark.installs
@pytest.mark.parametrize("flags", [["--host", "hosts/a100.yaml"], ["--host=hosts/a100.yaml"]])
def test_a_change_to_a_file_that_a_flag_names_reaches_every_profile(project, monkeypatch, flags):
    project.create(FAMILY | {"hosts/a100.yaml": "cpus: 96"}, {"args": flags})
    monkeypatch.chdir(project.sh.folder / "project")
    for name in [name for name in os.environ if name.startswith(("GIT_", "PRE_COMMIT_"))]:
        monkeypatch.delenv(name)
    assert pre_commit_hook.also_affected(flags, set()) == []
    project.stage({"hosts/a100.yaml": "cpus: 48"})
    assert pre_commit_hook.also_affected(flags, set()) == sorted(FAMILY.keys() - {"common/base.yaml"})


@pytest.mark.installs
def test_the_hook_checks_a_profile_against_a_host(project):
    project.create(
        {"profiles/prod.yaml": "threads: {affinity: 0-63}", "node.yaml": "cpus: 96"}, {"args": ["--host", "node.yaml"]}
    )
    assert "1 profile valid" in project.check("--all-files")
    project.stage({"node.yaml": "cpus: 48"})
    assert "profiles/prod.yaml:1:11: threads.affinity: CPU 48-63 is outside" in project.check(code=1)


def test_the_schema_works_unaided(sh):
    schema = ROOT / "schemas/profile.schema.json"
    sh.run("check-jsonschema", "--check-metaschema", *ROOT.glob("schemas/*.json"))
    profiles = [*ROOT.glob("examples/*.yaml"), *ROOT.glob("tfconf/profile/builtin/*.yaml")]
    sh.run("check-jsonschema", "--schemafile", schema, *profiles)
    bad = sh.write("bad.yaml", "threads: {intraop: 1}\nmemory: {limit: 8}")
    complaints = sh.run("check-jsonschema", "--schemafile", schema, bad, code=1).out
    assert "intraop" in complaints
    assert "memory.limit" in complaints
