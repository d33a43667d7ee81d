"""The files of one pool under test: the job's module, what calls it, and what comes back."""

import json
import tempfile
import textwrap
import time
from pathlib import Path

_WORK = """
    import functools, json, os, sys, time, traceback

    sys.path.append(os.path.dirname(__file__))  # Celery takes it off again after the import

    @functools.cache
    def answer():
        try:
            import app
            return json.dumps({"pid": os.getpid(), "result": app.job()})
        except BaseException:
            return json.dumps({"pid": os.getpid(), "error": traceback.format_exc()})

    def meet(task):
        "Stays in the task until every worker has answered, so that none is given two."
        folder, count = task
        path = os.path.join(folder, str(os.getpid()))
        with open(path, "w") as file:
            file.write(answer())
        os.rename(path, path + ".answer")
        deadline = time.monotonic() + 300
        while sum(name.endswith(".answer") for name in os.listdir(folder)) < count:
            assert time.monotonic() < deadline, "the other workers never came"
            time.sleep(0.02)
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def result_of(answer):
    assert "error" not in answer, answer["error"]
    return answer["result"]


class Workplace:
    def __init__(self, sh, source, preload):
        self._sh, self.folder = sh, Path(tempfile.mkdtemp(prefix="pool", dir=sh.folder))
        self.write("watch.py", (sh.folder / "watch.py").read_text())
        self.write("app.py", "from watch import *\n" + textwrap.dedent(source))
        self.write("work.py", textwrap.dedent(_WORK) + "import app\n" * preload)

    def write(self, name, text, indented=""):
        (self.folder / name).write_text(textwrap.dedent(text) + indented)
        return self.folder / name

    def start(self, command, env):
        """Its output goes to files, since nobody reads a pipe while a server runs."""
        with open(self.folder / "out", "a") as out, open(self.folder / "err", "a") as err:
            return self._sh.start(*command, env=env, stdout=out, stderr=err)

    @property
    def err(self):
        return (self.folder / "err").read_text(errors="replace")

    def results(self):
        return [result_of(json.loads(file.read_text())) for file in sorted(self.folder.rglob("*.answer"))]
