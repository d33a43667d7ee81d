"""`tfconf apply ... -- COMMAND` and --dry-run, which need no TensorFlow."""

import json
import os
import shutil
import signal

import pytest

from support.build import since
from support.shell import compile_c, worker

MASK = "CUDA_VISIBLE_DEVICES"


def test_it_becomes_the_command(sh):
    process = sh.start("tfconf", "apply", "cpu", "--", "sh", "-c", "echo $$; cat; echo e >&2; exit 7")
    result = sh.finish(process, 7, "in")
    assert result.out == f"{process.pid}\nin"
    assert result.err == "e\n"
    sh.tfconf("apply", "--", "sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)
    assert "cannot run absent" in sh.tfconf("apply", "--", "absent", code=127).err
    assert "Permission denied" in sh.tfconf("apply", "--", "./watch.py", code=126).err


def test_users_text_stays_text(sh):
    text = "a b 'c' \"d\" $(touch ran) `touch ran`; e:f\n[bold]\x1b[0m --set"
    profile = sh.write("my $(dir): x/p.yaml", json.dumps({"description": text, "env": {"A": text}}))
    script = sh.script("import sys; tell(a=os.environ['A'], b=os.environ['B'], words=sys.argv[1:])")
    seen = sh.tfconf("apply", profile, "--set", f"env.B={text}", "--", "python", script, text, "--", "").seen
    assert seen == {"a": text, "b": text, "words": [text, "--", ""]}
    assert not (sh.folder / "ran").exists()


def test_an_inherited_variable_wins_and_lists_are_added_to(sh):
    profile = "env: {A: ours, PYTHONPATH: /ours}"
    result = sh.under(profile, "tell(**os.environ)", env={"A": "theirs", "PYTHONPATH": "/theirs"})
    assert result.seen["A"] == "theirs"
    assert result.seen["PYTHONPATH"].split(":")[1:] == ["/theirs", "/ours"]
    [warning] = result.warnings
    assert '"theirs" wins over "ours"' in warning


@pytest.mark.compiler
def test_the_inherited_ld_preload_and_the_profiles_are_both_loaded(sh):
    ours, theirs = (str(compile_c(sh.folder / f"libadded{name}.so", "")) for name in ("a", "b"))
    result = sh.under(f"env: {{LD_PRELOAD: {ours}}}", "tell(loaded=mapped('libadded'))", env={"LD_PRELOAD": theirs})
    assert result.seen == {"loaded": [ours, theirs]}


def test_only_a_path_under_env_is_expanded(sh):
    profile = "env: {A: {path: '~/${PART}'}, B: '~/${PART}'}"
    seen = sh.under(profile, "tell(**os.environ)", env={"HOME": str(sh.folder), "PART": "data"}).seen
    assert seen["A"] == f"{sh.folder}/data"
    assert seen["B"] == "~/${PART}"


def test_an_inherited_tf_config_is_checked_and_kept(sh):
    theirs = '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}'
    command = ["apply", "--set", "cluster.workers=[127.0.0.1:2]", "--", "printenv", "TF_CONFIG"]
    assert sh.tfconf(*command, env={"TF_CONFIG": theirs}).out == f"{theirs}\n"
    assert "TF_CONFIG" in sh.tfconf(*command, env={"TF_CONFIG": "{"}, code=1).err


def test_another_sitecustomize_still_runs(sh):
    sh.write("site/sitecustomize.py", "import sys; sys.theirs_ran = True")
    assert sh.under("", "import sys; print(sys.theirs_ran)", env={"PYTHONPATH": "site"}).out == "True\n"


def test_dry_run_shows_each_step_and_changes_nothing(sh):
    sh.gpus("12288,12288")
    compile_c(
        sh.folder / "lib/libloud.so", '#include <stdio.h>\n__attribute__((constructor)) void f() { fopen("ran", "w"); }'
    )
    sh.write("p.yaml", "gpus: {visible: free}\nthreads: {intra_op: 3}\npreload: {libraries: loud, paths: lib}")
    text = sh.tfconf("apply", "p.yaml", "--dry-run", "--", "touch", "ran").out
    assert f"load {sh.folder}/lib/libloud.so (found in preload.paths)" in text
    steps = sh.tfconf("apply", "p.yaml", "--dry-run", "--json").json["steps"]
    assert [step["needs_python"] for step in steps if step["key"] == "threads.intra_op"] == [False, True]
    assert not {"ran", "leases", "driver.log"} & set(os.listdir(sh.folder))


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("threads: [", "not valid YAML"),
        ("gpus: {visible: 3}", "there is no GPU 3"),
        ("memory: {limit: 13GiB}", "13312 MiB is more than the 12288 MiB"),
        ("preload: {libraries: absent}", "libabsent.so was not found"),
        pytest.param("runtime: {xla_cache: watch.py/x}", "not a folder", marks=since(2, 16, reason="gets no cache")),
    ],
)
def test_the_command_never_runs_unconfigured(sh, profile, cause):
    sh.gpus("12288")
    result = sh.under(profile, "print('ran')", code=1)
    assert cause in result.err
    assert result.out == ""


def test_a_nested_apply_replaces_the_profile_inside_its_gpus(sh):
    sh.gpus("1024,1024,1024")
    outer = ["apply", "--set", "gpus.visible=2,1", "--set", "threads.intra_op=3", "--", "tfconf"]
    result = sh.tfconf(*outer, "apply", "--set", "gpus.visible=1", "--", "python", sh.script("tell(**os.environ)"))
    assert result.seen[MASK] == "1"
    assert "TF_NUM_INTRAOP_THREADS" not in result.seen
    assert sh.tfconf(*outer, "apply", "--", "printenv", MASK).out == "2,1\n"
    assert "no GPU 2" in sh.tfconf(*outer, "apply", "--set", "gpus.visible=2", "--", "true", code=1).err


def test_a_worker_is_not_narrowed_twice(sh):
    sh.gpus("1024,1024,1024,1024")
    apply = ["tfconf", "apply", "--set", "gpus.visible=rank", "--"]
    assert sh.run(*apply, *apply, "printenv", MASK, env=worker(1, 2)).out == "2,3\n"


def test_without_nvml_cuda_says_where_the_inherited_mask_ends(sh, simgpu):
    sh.gpus("1024,1024,1024")
    (driver := sh.folder / "driver").mkdir()
    shutil.copy(simgpu / "libcuda.so.1", driver)
    (driver / "libnvidia-ml.so.1").touch()
    sh.env["LD_LIBRARY_PATH"] = str(driver)
    second = ["apply", "--set", "gpus.visible=1", "--", "printenv", MASK]
    assert sh.tfconf(*second, env={MASK: "2,0"}).out == "0\n"
    assert "there is no GPU 1" in sh.tfconf(*second, env={MASK: "2,7,0"}, code=1).err
    assert sh.tfconf(*second, env={MASK: "0,0"}).out == "0,0\n"


def test_a_damaged_hand_off_is_an_error(sh):
    assert "damaged" in sh.tfconf("apply", "--", "true", env={"__TFCONF_HANDOFF": "{"}, code=1).err


def broken_library(folder, fault):
    path = compile_c(folder / "libbad.so", "char big[1 << 20] = {1};")
    content = path.read_bytes()
    if fault == "truncated":
        path.write_bytes(content[:20_000])
    elif fault == "another architecture":
        path.write_bytes(content[:18] + bytes([243]) + content[19:])
    elif fault == "not a shared library":
        path.write_text("<html>")
    elif fault == "libgone.so":
        gone = compile_c(folder / "libgone.so", "int gone;")
        compile_c(path, "extern int gone; int f() { return gone; }", gone)
        gone.unlink()
    else:
        compile_c(path, "#include <stdlib.h>\n__attribute__((constructor)) void f() { abort(); }")
    return path


@pytest.mark.compiler
@pytest.mark.parametrize("key", ["libraries: {name: ./libbad.so, optional: true}", "allocator: ./libbad.so"])
@pytest.mark.parametrize(
    "fault", ["truncated", "another architecture", "not a shared library", "libgone.so", "SIGABRT"]
)
def test_a_broken_library_is_named_and_takes_no_process_down(sh, key, fault):
    path = broken_library(sh.folder, fault)
    message = sh.under(f"preload:\n  {key}", "", code=1).err
    assert str(path) in message
    assert fault in message
