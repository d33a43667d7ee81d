"""The manual's recipes run as they are written, and each worker's record shows its share."""

import contextlib
import json
import shutil
import urllib.request

import pytest

from support import manual
from support.pools_folder import wait_until
from support.shell import ROOT

pytestmark = [pytest.mark.tensorflow, pytest.mark.two_cpus]


@pytest.fixture
def recipe(sh, free_port):
    """Returns a function that gives the command under a heading, and the port that it uses."""
    sh.import_quickly()
    shutil.copytree(ROOT / "examples", sh.folder / "examples")
    sh.env["TFCONF_LOGGING_RECORD"] = "runs"

    def find(heading):
        [command], port = manual.texts(manual.section("run-workers.md", heading), "bash"), free_port()
        return command.replace("8000", str(port)), port

    return find


def records_in(sh):
    return [json.loads(path.read_text()) for path in sh.folder.glob("runs/*.json")]


def assert_two_seats(records):
    seated = [record for record in records if record["worker"]]
    assert sorted(record["worker"]["local_rank"] for record in seated) == [0, 1]
    first, second = (set(record["settings"]["threads.affinity"]["actual"]) for record in seated)
    assert first.isdisjoint(second)
    assert [record["problems"] for record in records] == [[]] * len(records)


def test_optuna(sh, recipe):
    assert "best of 4 trials" in sh.run("bash", "-ec", recipe("Optuna")[0]).out
    assert_two_seats(records_in(sh))


def test_keras_tuner(sh, recipe, loopback):
    def completed():
        return sum('"COMPLETED"' in path.read_text() for path in sh.folder.glob("trials/*/trial.json"))

    # The test does not wait for the end, since the chief looks only every 20 seconds whether its tuners are done.
    with open(sh.folder / "log", "w") as log:
        search = sh.start("bash", "-ec", recipe("KerasTuner")[0], env=loopback, stdout=log, stderr=log)
    wait_until(lambda: search.poll() is not None or (completed(), len(records_in(sh))) == (4, 3))
    assert (completed(), len(records_in(sh))) == (4, 3), (sh.folder / "log").read_text()
    assert_two_seats(records_in(sh))


def test_fastapi(sh, recipe):
    command, port = recipe("FastAPI")
    server = sh.start("bash", "-c", f"exec {command}")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}/{path}", timeout=300) as reply:
            return json.load(reply)

    wait_until(lambda: server.poll() is not None or (len(records_in(sh)) == 2 and get("health")))
    assert get("predict?x=0") == 0, sh.finish(server)
    settings = get("health")["settings"]
    assert settings["workers.count"]["actual"] == 2
    assert settings["threads.intra_op"]["status"] == "observed"
    server.terminate()
    assert "tfconf:" not in sh.finish(server).err
    assert_two_seats(records_in(sh))


def test_a_notebook_in_another_folder_gets_the_profile_that_a_relative_path_names(sh):
    sh.write("profiles/team.yaml", "threads: {intra_op: 3}")
    threads = "tf.config.threading.get_intra_op_parallelism_threads()"
    source = f"import tensorflow as tf; print({threads}, file=open('n', 'w'), flush=True)"
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": None}
    sh.write("notebooks/a.ipynb", json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
    command = "TFCONF_PROFILE=profiles/team.yaml jupyter nbconvert --to notebook --execute notebooks/a.ipynb"
    sh.run("bash", "-c", command, env={"HOME": str(sh.folder)})
    assert (sh.folder / "notebooks/n").read_text() == "3\n"


def test_mlflow_logs_what_ran(sh):
    [recipe] = manual.texts(manual.section("record-runs.md"), "python")
    read_back = """
run = mlflow.get_run(mlflow.active_run().info.run_id)
tell(logged=run.data.params, settings=settings, threads=tf.config.threading.get_intra_op_parallelism_threads())
"""
    asked = {"TFCONF_THREADS_INTRA_OP": "auto", "TFCONF_MEMORY_GROWTH": "true", "TF_CPP_MIN_LOG_LEVEL": "1"}
    seen = sh.forked(recipe + read_back, asked).seen
    assert seen["logged"]["threads.intra_op"] == str(seen["threads"]) != "0"
    assert (seen["settings"]["memory.growth"]["status"], seen["logged"]["memory.growth"]) == ("skipped", "None")
