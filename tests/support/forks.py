"""Runs many scripts for the price of one `import tensorflow`, each in its own fork of the process that imported it.

A fork has listed no device and run no op, so it can still be configured. Do not use one to test what happens before or
during the import.
"""

import json
import select

from .shell import TIMEOUT_SECONDS, Result, checked

# The parent must start with these variables. A fork gets all others after the import.
READ_BEFORE_A_FORK = ("LD_LIBRARY_PATH", "LD_PRELOAD", "TF_CPP_MIN_LOG_LEVEL")
PARENT = """
import runpy, sys, tensorflow
while request := sys.stdin.readline():
    if not (child := os.fork()):
        script, folder, variables = json.loads(request)
        os.chdir(folder)
        sys.path[0] = folder
        os.environ.update(variables)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, name in ((1, "fork.out"), (2, "fork.err")):
            with open(name, "ab") as file:
                os.dup2(file.fileno(), descriptor)
        runpy.run_path(script, run_name="__main__")
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


class Parent:
    """A process that has imported TensorFlow, under a profile or none, and forks on request."""

    def __init__(self, sh, env, profile=None, way="command", prefix=()):
        command = ["python", sh.script(PARENT)]
        if profile is not None and way == "command":
            command = ["tfconf", "apply", sh.write("p.yaml", profile), "--", *command]
        elif profile is not None:
            env = env | {"TFCONF_PROFILE": sh.write("p.yaml", profile)}
        with open(sh.folder / "import.err", "w") as err:
            self._process = sh.start(*prefix, *command, env=env, stderr=err)
        self._sh, self.pid = sh, self._process.pid

    @property
    def has_ended(self):
        return self._process.poll() is not None

    def run(self, sh, source, env, code):
        """Runs a script in that shell's folder and variables. Its stderr begins with what the import printed."""
        script, out, err = sh.script(source), sh.folder / "fork.out", sh.folder / "fork.err"
        for file in (out, err):
            file.write_text("")
        variables = dict(sh.env.items() - self._sh.env.items()) | env
        print(json.dumps([script, str(sh.folder), variables]), file=self._process.stdin, flush=True)
        answered, _, _ = select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)
        status = self._process.stdout.readline() if answered else ""
        errors = "".join(file.read_text(errors="replace") for file in (self._sh.folder / "import.err", err))
        if not status:
            self._sh.close()
            raise AssertionError(f"{script} hung, or its parent has died\n{errors}")
        return checked(Result(int(status), out.read_text(errors="replace"), errors), script, code)


class Forks:
    """One parent's forks, in one shell. Each starts with an empty driver log."""

    def __init__(self, sh, parent):
        self.sh, self.parent, self.driver_log = sh, parent, sh.driver_log

    def run(self, source, code=0):
        (self.sh.folder / "driver.log").write_text("")
        return self.parent.run(self.sh, source, {}, code)
