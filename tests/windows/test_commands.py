"""How `tfconf` starts a command on Windows. None of these tests imports TensorFlow."""

import subprocess
import sys
import time

import pytest

from tfconf.cli.tune import runner

ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"
WAYS_TO_RUN = [("apply", "cpu"), ("capture",)]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_open_elsewhere(file):
    """Windows refuses to rename a file that a live process has open."""
    try:
        file.rename(file.with_suffix(".moved")).rename(file)
    except PermissionError:
        return True
    return False


def test_python_is_the_active_environments(sh):
    venv = sh.folder / "my venv"
    sh.run(sys.executable, "-m", "venv", "--without-pip", venv)
    active = {"PATH": f"{venv / 'Scripts'};{sh.env['PATH']}", "VIRTUAL_ENV": str(venv)}
    command = ["python", "-c", "import sys; print(sys.prefix)"]
    assert sh.tfconf("apply", "cpu", "--", *command, env=active).out.strip() == str(venv)
    assert str(venv) in sh.tfconf("capture", "--", *command, env=active).err
    examined = sh.tfconf("doctor", "--python", venv, "--json", code=1).json["facts"]["python"]["executable"]
    assert examined.lower() == str(venv / "Scripts/python.exe").lower()


@pytest.mark.parametrize("word", ["job", "job.bat", r".\job", r"my tools\other", "on-path"])
def test_a_batch_file_is_found_as_the_shell_would(sh, word):
    for name in ("job.bat", "my tools/other.cmd", "my tools/on-path.bat"):
        sh.write(name, "@echo %CUDA_VISIBLE_DEVICES%\n@exit /b 7")
    path = {"PATH": f"{sh.folder / 'my tools'};{sh.env['PATH']}"}
    assert sh.tfconf("apply", "cpu", "--", word, env=path, code=7).out.strip() == "-1"


def test_arguments_stay_text(sh):
    words = ["a&echo", "b|c", "<d>", "(e)", "^f", "!PATH!", "two words", "", "--rate=0.1,2", "C:\\my data\\"]
    script = sh.write("arguments.py", ARGUMENTS)
    sh.write("job.bat", f'@"{sys.executable}" "{script}" %*')
    assert sh.tfconf("apply", "cpu", "--", "job", *words).json == words
    words += ['say "a&b"', "%PATH%"]
    assert sh.tfconf("apply", "cpu", "--", "python", script, *words).json == words


@pytest.mark.parametrize("word", ['a"&echo', "%PATH%", "50%", "a\nb"])
def test_what_cmd_would_read_as_syntax_is_refused_for_a_batch_file(sh, word):
    sh.write("job.bat", "@echo ran")
    result = sh.tfconf("apply", "cpu", "--", "job", word, code=1)
    assert result.out == ""
    assert "to a batch file, since cmd.exe reads" in result.err


def test_a_command_that_cannot_run(sh):
    assert "cannot run absent: command not found" in sh.tfconf("apply", "cpu", "--", "absent", code=127).err
    sh.write("train.py", "")
    assert "put its interpreter before it" in sh.tfconf("apply", "cpu", "--", "train.py", code=1).err


@pytest.mark.parametrize("code", [0, 3, 0xC0000005])
@pytest.mark.parametrize("way", WAYS_TO_RUN)
def test_the_exit_code_is_the_jobs(sh, way, code):
    end = f"import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint({code}))"
    assert sh.tfconf(*way, "--", "python", "-c", end, code=None).code == code


def test_the_job_has_stdin(sh):
    assert sh.tfconf("apply", "cpu", "--", "python", "-c", "print(input())", stdin="typed\n").out == "typed\n"


@pytest.mark.parametrize("way", WAYS_TO_RUN)
def test_the_job_decides_what_ctrl_c_does(sh, way):
    job = sh.script("""
        import time
        try:
            open("training", "w").close()
            for _ in range(1200):
                time.sleep(0.1)
        except KeyboardInterrupt:
            time.sleep(2)
            open("saved", "w").close()
            raise SystemExit(5)
    """)
    # This has a console of its own, and presses Ctrl-C in it.
    keyboard = sh.script(f"""
        import ctypes, signal, subprocess, time
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        tfconf = subprocess.Popen(["tfconf", *{way}, "--", "python", {job!r}])
        while not os.path.exists("training"):
            time.sleep(0.1)
        os.kill(0, signal.CTRL_C_EVENT)
        tell(code=tfconf.wait(), saved=os.path.exists("saved"))
    """)
    assert sh.run("python", keyboard, creationflags=subprocess.CREATE_NO_WINDOW).seen == {"code": 5, "saved": True}


HOLDER = """
    import time
    with open("held", "w"):
        for _ in range(1800):
            if os.path.exists("release"):
                break
            time.sleep(0.1)
"""
SILENT = "stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"


@pytest.mark.parametrize("way", WAYS_TO_RUN)
def test_the_job_and_its_children_end_when_tfconf_is_terminated(sh, way):
    job = sh.script(f"import subprocess, sys; subprocess.run([sys.executable, {sh.script(HOLDER)!r}])")
    tfconf, held = sh.start("python", "-m", "tfconf", *way, "--", "python", job), sh.folder / "held"
    wait_for(held.exists)
    assert is_open_elsewhere(held)
    tfconf.terminate()
    wait_for(lambda: not is_open_elsewhere(held))


@pytest.mark.parametrize("command", ["python -m tfconf", "tfconf"])  # tfconf.exe has a job object of its own.
def test_what_a_finished_job_has_left_running_runs_on(sh, command):
    job = sh.script(f"import subprocess, sys; subprocess.Popen([sys.executable, {sh.script(HOLDER)!r}], {SILENT})")
    assert sh.start(*command.split(), "apply", "cpu", "--", "python", job).wait() == 0
    wait_for((sh.folder / "held").exists)
    time.sleep(1)
    assert is_open_elsewhere(sh.folder / "held")
    sh.write("release", "")


def test_nothing_outlives_a_run_of_tune(sh):
    held = sh.folder / "held"
    holder = f"import time; file = open({str(held)!r}, 'w'); time.sleep(180)"
    job = sh.script(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder!r}])")
    with runner.run(runner.Job("cpu", [sys.executable, job]), {}, 120, {}, should_stop=held.exists) as finished:
        assert finished.code != 0
    wait_for(lambda: not is_open_elsewhere(held))


def test_validate_expands_a_pattern(sh):
    sh.write("a.yaml", "runtime: {seed: 1}")
    sh.write("b.yaml", "runtime: {sed: 1}")
    assert [problem["file"] for problem in sh.tfconf("validate", "*.yaml", "--json", code=1).json["problems"]] == [
        "b.yaml"
    ]


def test_the_host_and_its_ram_are_known(sh):
    assert sh.tfconf("host", "--json").json["platform"] == "win32"
    planned = sh.tfconf("apply", "cpu", "--set", "data.ram=auto", "--dry-run", "--json").json["settings"]["data.ram"]
    assert planned["status"] != "skipped"
    assert "MiB of this host" in planned["reason"]


def test_the_commands_that_only_read_run(sh):
    assert "gpu-dev" in sh.tfconf("list").out
    assert "visible: none" in sh.tfconf("show", "cpu").out
    assert sh.tfconf("env", "cpu", "--json").json["variables"]["CUDA_VISIBLE_DEVICES"] == "-1"
    assert sh.tfconf("status", "--json").json["cards"] == []
