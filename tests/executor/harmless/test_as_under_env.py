"""`tfconf apply -- COMMAND` starts whatever `env COMMAND` does, and in the same state."""

import os

ADDED = {"__TFCONF_HANDOFF", "PYTHONPATH"}


def test_a_very_long_python_path(sh):
    folders = [f"/{'x' * 60}{number}" for number in range(1000)]
    apply = ["tfconf", "apply", "--"]
    path = sh.run(*apply, *apply, "printenv", "PYTHONPATH", env={"PYTHONPATH": ":".join(folders)}).out
    assert path.split()[0].split(":")[1:] == folders


def test_a_script_with_no_first_line(sh):
    os.chmod(sh.write("bin/job", 'echo "$1"'), 0o755)
    sh.env["PATH"] += f":{sh.folder}/bin"
    assert [sh.tfconf("apply", "--", name, "a b").out for name in ("job", "bin/job")] == ["a b\n"] * 2


def test_no_variable_or_descriptor_is_added_in_the_c_locale(sh):
    sh.env = {name: value for name, value in sh.env.items() if not name.startswith(("LC_", "LANG"))}
    apply = ["tfconf", "apply", sh.write("empty.yaml", ""), "--"]
    added = set(sh.run(*apply, "env", "-0").out.split("\0")) ^ set(sh.run("env", "-0").out.split("\0"))
    assert {entry.partition("=")[0] for entry in added} == ADDED
    script = sh.script("tell(open=os.listdir('/proc/self/fd'))")
    assert sh.run(*apply, "python", script).seen == sh.run("python", script).seen
