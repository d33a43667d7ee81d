"""`tfconf status`, and the message of a job that finds no card, name who has each card."""

import contextlib
import fcntl
import os
import pwd
import re
import shutil
import signal
import sys

import pytest

from tfconf.cli import status_command
from tfconf.host import processes
from tfconf.locks import holders

from support.shell import uuid

FREE = ["tfconf", "apply", "--set", "gpus.visible=free"]
WAIT = [*FREE, "--set", "gpus.wait=10m", "--"]
NOBODY, NAMELESS = 65534, 54321
UNKNOWN = dict.fromkeys(["pid", "user", "command", "seconds"])
LEFTOVER = "sleep 600 >/dev/null 2>&1 & echo $!"
# The other user may not be able to read this interpreter or reach this folder, so the process starts as root.
AS_USER = """
    import contextlib, encodings.unicode_escape, io, pwd, shlex, sys
    from tfconf.cli import main, status_command
    from tfconf.host import installed, nvml
    from tfconf.locks import holders, leases
    cards = nvml.read("linux", installed.locate_dependencies({})).cards
    os.chdir("leases")
    os.environ["TFCONF_LEASE_DIR"] = "."
    main.parse(["status"])
    os.setuid(int(sys.argv[1]))
"""


@pytest.fixture
def me():
    return pwd.getpwuid(os.getuid()).pw_name


def hold(sh, *prefix, script="echo; exec sleep 600"):
    job = sh.start(*prefix or FREE, "--", "sh", "-c", script)
    assert job.stdout.readline(), job.stderr.read()
    return job


def wait(sh, *command):
    job = sh.start(*WAIT, *command or ["true"])
    assert "waiting up to" in job.stderr.readline()
    return job


@contextlib.contextmanager
def leftover(sh, *prefix):
    """Yields the pid of a process that holds a lease whose taker has ended."""
    pid = int(sh.run(*prefix or FREE, "--", "sh", "-c", LEFTOVER).out)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)


def status(sh, **options):
    return sh.tfconf("status", "--json", **options).json


def status_as(sh, uid):
    return sh.run(sys.executable, sh.script(AS_USER + '    main.main(["status", "--json"])'), uid).json


def pids(found):
    return [process["pid"] for process in found]


def test_holders_users_and_free_cards_are_shown(sh, me):
    user = sh.start("sleep", "601")
    sh.gpus(f"1024,8192:7000/pid={user.pid},2048")
    holder = hold(sh, script="echo; read line")
    result = status(sh)
    leased, busy, free = result["cards"]
    assert result["waiting"] == []
    assert free == {
        "index": 2,
        "uuid": uuid(2),
        "name": "Simulated GPU",
        "memory": 2048,
        "used": 0,
        "leased": False,
        "processes": [],
        "shares": [],
        "left": 2048,
    }
    assert leased["leased"] is True
    [process] = leased["processes"]
    assert 0 <= process.pop("seconds") < 600
    assert process == {"pid": holder.pid, "user": me, "command": "sh -c 'echo; read line'"}
    assert busy["leased"] is False
    assert busy["used"] == 7000
    # In a container, only a process that has started CUDA is believed to be the one that NVML means.
    assert pids(busy["processes"]) == [user.pid if processes.sees_host_pids() else None]

    text = sh.tfconf("status").out
    assert re.findall(r"MiB +(\w+)$", text, re.MULTILINE) == ["leased", "busy", "free"]
    assert re.search(rf"^0 +holder +{me} +{holder.pid} +\w+ +sh -c 'echo; read line'$", text, re.MULTILINE)
    assert re.search(r"^1 +no lease ", text, re.MULTILINE)
    assert "No job is waiting." in text
    named = f'"sleep" (pid {user.pid}, user {me})' if processes.sees_host_pids() else "a process that cannot be"
    assert f"1 compute process, used by {named}" in sh.run(*FREE, "--set", "gpus.count=2", "--", "true", code=1).err


def test_a_leftover_child_is_named_in_place_of_the_process_that_took_the_lease(sh, me):
    sh.gpus("1024,1024")
    with leftover(sh) as pid:
        second = hold(sh, script="echo; read secret")
        assert [pids(card["processes"]) for card in status(sh)["cards"]] == [[pid], [second.pid]]
        for message in sh.run(*FREE, "--", "true", code=1).err, sh.start(*WAIT, "true").stderr.readline():
            assert f'card 0 is leased by another job, held by "sleep" (pid {pid}, user {me}); ' in message
            assert f'card 1 is leased by another job, held by "sh" (pid {second.pid}, user {me})' in message
            assert "secret" not in message


def test_a_message_names_a_few_of_many_holders_and_the_holder_of_a_busy_card(sh):
    sh.gpus("8192")
    hold(sh, script="for i in 1 2 3 4; do sleep 600 & done; echo; wait")
    sh.gpus("8192:7000")
    message = sh.run(*FREE, "--", "true", code=1).err
    assert "in use and 1 compute process, and its lease is held by" in message
    assert message.count("(pid ") == 3
    assert "and 2 more" in message


def test_a_process_that_has_only_opened_the_file_or_written_in_it_is_no_holder(sh):
    sh.gpus("1024")
    holder = hold(sh)
    (sh.folder / "leases" / uuid(0)).chmod(0o644)
    with open(sh.folder / "leases" / uuid(0), "w") as file, open(sh.folder / uuid(0), "w") as namesake:
        print("pid 1, user mallory", file=file, flush=True)
        fcntl.flock(namesake, fcntl.LOCK_EX)
        assert pids(status(sh)["cards"][0]["processes"]) == [holder.pid]


def test_a_holder_is_found_after_its_folder_is_removed(sh):
    sh.gpus("1024")
    holder = hold(sh)
    shutil.rmtree(sh.folder / "leases")
    [card] = status(sh)["cards"]
    assert card["leased"] is True
    assert pids(card["processes"]) == [holder.pid]


def test_waiting_jobs_are_listed_in_order_without_the_dead_and_the_stopped(sh):
    sh.gpus("1024,8192:7000")
    hold(sh)
    first, dead, stopped, last = [wait(sh) for _ in range(4)]
    dead.kill()
    dead.wait()
    stopped.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
    assert pids(status(sh)["waiting"]) == [first.pid, last.pid]
    assert re.search(rf"^2 +\S+ +{last.pid} .*gpus.wait=10m -- true$", sh.tfconf("status").out, re.MULTILINE)


def test_status_takes_no_lock_and_creates_nothing(sh):
    sh.gpus("1024")
    assert status(sh)["cards"][0]["leased"] is False
    assert not (sh.folder / "leases").exists()

    hold(sh)
    wait(sh)
    seen = sh.python("""
        import fcntl, sys
        from tfconf.cli.main import main
        calls = set()
        queries = (fcntl.F_GETLK, fcntl.F_OFD_GETLK)
        def note(event, arguments):
            if event.startswith("fcntl."):
                calls.add("query" if event == "fcntl.fcntl" and arguments[1] in queries else repr((event, arguments)))
        sys.addaudithook(note)
        main(["status"])
        tell(calls=list(calls))
    """).seen
    assert seen["calls"] == ["query"]
    assert sh.driver_log("init") == []


def test_without_a_driver_there_are_no_cards(sh):
    without_driver = "import sys; from tfconf.cli.main import main; sys.platform = 'darwin'; main(['status'{}])"
    assert sh.run("python", "-c", without_driver.format(", '--json'")).json == {"cards": [], "waiting": []}
    assert "No GPU to show: this platform has no NVIDIA" in sh.run("python", "-c", without_driver.format("")).out
    sh.gpus("")
    assert sh.tfconf("status").out == "No GPU to show: the NVIDIA driver shows no card.\n"
    sh.gpus("8192/lost")
    result = sh.tfconf("status")
    assert result.out.startswith("No GPU to show: NVML failed")
    assert result.warnings == ["the cards cannot be listed; `tfconf doctor` says why"]


@pytest.mark.parametrize(
    "obstacle", ["touch leases", f"mkdir leases; mkfifo leases/marks leases/{uuid(0)}", "ln -s leases leases"]
)
def test_a_lease_that_cannot_be_examined_is_unknown(sh, obstacle):
    sh.gpus("1024")
    sh.run("sh", "-c", obstacle)
    result = sh.tfconf("status", "--json")
    assert result.json["cards"][0]["leased"] is None
    [warning] = result.warnings
    assert f"cannot examine {sh.folder}/leases/{uuid(0)}" in warning
    assert re.search(r"MiB +\? +unknown", sh.tfconf("status").out)


def test_odd_cards_and_a_pid_that_names_no_process(sh):
    sh.gpus("8192/lost,8192/no_memory,8192/mode=2,8192:7000,8192/mig=2")
    result = sh.tfconf("status", "--json")
    lost, unmeasured, _, busy, *instances = result.json["cards"]
    assert lost["uuid"] is None
    assert lost["leased"] is None
    assert "card 0 cannot be read" in result.warnings[0]
    assert unmeasured["memory"] is None
    assert busy["processes"] == [UNKNOWN]
    assert [card["index"] for card in instances] == [4, 4]
    states = [line.split()[-1] for line in sh.tfconf("status").out.splitlines()[1:7]]
    assert states == ["unusable", "unknown", "unusable", "busy", "free", "free"]


def test_in_a_container_a_pid_of_nvml_is_believed_only_of_a_process_that_has_started_cuda(sh, monkeypatch):
    monkeypatch.setattr(processes, "sees_host_pids", lambda: False)
    sh.gpus("1024")
    sh.write("nvidia-uvm", "")
    holder = hold(sh, script="exec 3<nvidia-uvm; echo; read line")
    with_cuda = sh.start("sh", "-c", "exec 3<nvidia-uvm; echo; read line")
    with_cuda.stdout.readline()
    bystander = sh.start("sleep", "600")

    def users(*nvml_pids):
        return holders.find({uuid(0): nvml_pids}, sh.env["TFCONF_LEASE_DIR"])[uuid(0)].users

    assert users(holder.pid, with_cuda.pid) == [with_cuda.pid]
    assert users(holder.pid, bystander.pid) == [None]
    assert users(5_000_000) == []  # This is the holder, under its pid on the host.
    assert users(5_000_000, 5_000_001) == [None]


@pytest.mark.root
def test_another_user_sees_no_arguments_and_no_guess(sh):
    sh.gpus("1024,1024")
    holder = hold(sh, script="echo; read secret")
    with leftover(sh):
        waiter = wait(sh, "echo", "secret")
        result = status_as(sh, NOBODY)
    taken, inherited = result["cards"]
    assert [(one["pid"], one["user"], one["command"]) for one in taken["processes"]] == [(holder.pid, "root", "sh")]
    assert inherited["leased"] is True
    assert inherited["processes"] == [UNKNOWN]
    assert [(one["pid"], one["command"]) for one in result["waiting"]] == [(waiter.pid, "tfconf")]


@pytest.mark.root
def test_another_users_program_name_stays_text_and_root_sees_no_arguments(sh):
    sh.gpus("1024")
    (sh.folder / "leases").mkdir()
    (sh.folder / "leases").chmod(0o1777)
    name = "\x1b[2J[red]\n) Z 1"
    take = """
    leases.take(lambda: cards, 1, 0, ".")
    print(flush=True)
    input()
    """
    rename = f"\n    open('/proc/self/comm', 'w').write({name!r})"
    holder = sh.start(sys.executable, sh.script(rename + AS_USER + take), NAMELESS, "secret")
    assert holder.stdout.readline(), holder.stderr.read()
    [process] = status(sh)["cards"][0]["processes"]
    assert process["user"] == str(NAMELESS)
    assert process["command"] == name
    for text in sh.tfconf("status").out, sh.run(*FREE, "--", "true", code=1).err:
        assert r"\x1b[2J[red]\n) Z 1" in text
        assert "secret" not in text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (59, "59s"), (61, "1m01s"), (11_100, "3h05m"), (180_000, "2d02h"), (None, "?")]
)
def test_an_age_has_two_units(seconds, text):
    assert status_command._age(seconds) == text
