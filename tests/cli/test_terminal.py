"""On a terminal every command fits the width and uses colour. In a pipe a row or a message is one plain line."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import termios

import pytest
import yaml
from rich.cells import cell_len

from support.shell import TIMEOUT_SECONDS

STYLE = r"\x1b\[[0-9;]*m"
DRY_RUN = ["apply", "gpu-dev", "--set", "threads.intra_op=auto", "--set", "memory.limit=25%", "--dry-run"]
COMMANDS = ["apply", "validate", "show", "env", "host", "list", "schema", "doctor", "tune", "capture", "status"]


def on_terminal(sh, *command, columns=80, code=0, env=None):
    """Returns all that the command printed."""
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    variables = {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "", **(env or {})}
    process = sh.start(*command, stdout=terminal, stderr=terminal, env=variables)
    os.close(terminal)
    printed = b""
    with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # Its end is an error on Linux.
        while block := screen.read(1 << 16):
            printed += block
    assert process.wait(TIMEOUT_SECONDS) == code, printed
    return printed.decode().replace("\r\n", "\n")


def plain(text):
    return re.sub(STYLE, "", text)


def too_wide(text, columns=80):
    assert text.strip()
    return [line for line in plain(text).splitlines() if cell_len(line) > columns]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (DRY_RUN, 0),
        (["apply", "pool", "--set", "workers.count=2", "--dry-run"], 0),
        (["apply", "gpu"], 1),
        (["apply", "--", "absent-" * 20], 127),
        (["apply", "--set", "env.HOME=elsewhere", "--", "true"], 0),
        (["validate", "bad.yaml"], 1),
        (["show", "pool"], 0),
        (["env", "gpu-dev"], 0),
        (["host"], 0),
        (["list"], 0),
        (["status"], 0),
        (["doctor", "absent"], 1),
        (["tune", "--unknown"], 2),
        ([], 2),
    ],
    ids=str,
)
def test_a_command_fits_80_columns(sh, arguments, code):
    sh.gpus("81920,81920:7000")
    sh.write("bad.yaml", "gpus: {visible: [1, 1]}\nmemory: {limit: 4}\n")
    sh.write("profiles/wide.yaml", f"description: {'模型 ' * 40}")
    sh.write("site/tensorflow/__init__.py", "")
    env = {"PYTHONPATH": "site"} if "doctor" in arguments else {}  # This spares the doctor a real import.
    assert too_wide(on_terminal(sh, "tfconf", *arguments, code=code, env=env)) == []


def test_every_commands_help_fits(sh):
    script = sh.script(f"""
        import contextlib
        from tfconf.cli.main import main
        for name in {COMMANDS}:
            with contextlib.suppress(SystemExit):
                main([name, "--help"])
    """)
    text = on_terminal(sh, "python", script, columns=60)
    assert text.count("usage: ") == len(COMMANDS)
    assert too_wide(text, 60) == []


@pytest.mark.tensorflow
def test_a_report_fits_and_its_statuses_have_colours(sh):
    text = on_terminal(sh, "tfconf", "apply", "cpu")
    assert too_wide(text[text.index("SETTING") :]) == []  # TensorFlow's own log comes first.
    assert "\x1b[32mobserved" in text


def test_a_table_loses_no_text_at_any_width_and_a_row_stays_one_line_in_a_pipe(sh):
    sh.gpus("8192")
    piped = sh.tfconf(*DRY_RUN, env={"COLUMNS": "40", "FORCE_COLOR": "1"}).out
    assert "\x1b" not in piped
    assert re.search(r"^threads.intra_op +auto +\d+ +pending +--set +\w", piped, re.MULTILINE)
    assert re.search(r"^memory.limit +25% +2048MiB +pending +--set\b", piped, re.MULTILINE)
    assert plain(on_terminal(sh, "tfconf", *DRY_RUN, columns=400)).split() == piped.split()

    usual = plain(on_terminal(sh, "tfconf", *DRY_RUN))
    assert re.search(r"^SETTING +REQUESTED +PLANNED +STATUS *$", usual, re.MULTILINE)
    assert re.search(r"^memory.limit +25% +2048MiB +pending *\n +--set\b", usual, re.MULTILINE)

    narrow = on_terminal(sh, "tfconf", *DRY_RUN, env={"COLUMNS": "30"})
    assert too_wide(narrow, 30) == []
    assert sorted("".join(plain(narrow).split())) == sorted("".join(usual.split()))


@pytest.mark.parametrize(
    ("arguments", "code", "coloured"),
    [
        (DRY_RUN, 0, "\x1b[36mpending"),
        (["show", "absent"], 1, "\x1b[1;31mtfconf: error:\x1b[0m no profile"),
        (["show", "--unknown"], 2, "\x1b[1;31mtfconf show: error:\x1b[0m"),
        (["env", "gpu-dev"], 0, "\x1b[1;33mtfconf: warning:\x1b[0m"),
    ],
)
def test_colour_is_used_unless_the_user_or_the_terminal_refuses_it(sh, arguments, code, coloured):
    assert coloured in on_terminal(sh, "tfconf", *arguments, code=code)
    for refusal in {"NO_COLOR": "1"}, {"TERM": "dumb"}:
        text = on_terminal(sh, "tfconf", *arguments, code=code, env=refusal, columns=70)
        assert "\x1b" not in text
        assert too_wide(text, 70) == []


@pytest.mark.two_cpus
def test_the_results_of_tune_fit_with_every_column_and_no_setting_is_broken(sh):
    job = '[ "$TF_NUM_INTEROP_THREADS" = 1 ] && echo rate: 20 || echo rate: 10'
    text = on_terminal(sh, "tfconf", "tune", "--maximize", r"rate: (\S+)", "--", "sh", "-c", job)
    results = plain(text[text.index("CANDIDATE") :])
    assert too_wide(results) == []
    assert results.split()[:6] == ["CANDIDATE", "SCORE", "SPREAD", "RUNS", "RATIO", "VERDICT"]
    assert re.search(r"^1 +threads.inter_op=1 +20 .* winner:", results, re.MULTILINE)
    tried = set(re.findall(r"screening +(\S+=[^\s:]+)", text))
    assert tried
    assert tried <= set(results.split())
    assert "threads:\n  inter_op: 1\n" in results


def test_a_users_text_stays_text_in_a_table(sh):
    sh.write("profiles/odd.yaml", r'description: "[red]x[/red] :smile: \e[2J"')
    assert r"[red]x[/red] :smile: \x1b[2J" in on_terminal(sh, "tfconf", "list")


@pytest.mark.parametrize("words", ["word " * 30, "two  spaces " * 15, "a  # b " * 20, "x" * 100], ids=len)
def test_yaml_from_a_terminal_loads_to_the_same_values(sh, words):
    text = on_terminal(sh, "tfconf", "show", "--set", f"env.WORDS={words}.")
    assert yaml.safe_load(text)["env"] == {"WORDS": f"{words}."}


def test_a_job_that_is_warned_on_a_terminal_starts_without_rich(sh):
    command = ["python", "-X", "importtime", "-m", "tfconf", "apply", "--set", "env.HOME=elsewhere", "--", "true"]
    text = on_terminal(sh, *command)
    assert "\x1b[1;33mtfconf: warning:" in text
    assert " tfconf.cli.output\n" in text
    assert not re.search(r"\| +rich", text)


def test_bare_tfconf_lists_the_commands(sh):
    assert re.findall(r"^    (\w+) ", sh.tfconf(code=2).err, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize(
    ("name", "hint"), [("gpu", '"gpu-dev" or "gpu-prod"'), ("cpus", '"cpu"'), ("determ", '"deterministic"')]
)
def test_the_start_of_a_name_suggests_the_names_that_complete_it(sh, name, hint):
    assert sh.tfconf("apply", name, code=1).err.endswith(f"did you mean {hint}?\n")


@pytest.mark.parametrize(("assignment", "keys"), [("gpus=1", "gpus.visible, gpus.count"), ("env=1", "env.NAME")])
def test_a_value_for_a_whole_section_lists_its_keys(sh, assignment, keys):
    assert f"name one of its keys: {keys}" in sh.tfconf("show", "--set", assignment, code=1).err
