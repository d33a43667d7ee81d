"""A Python process that a test steers line by line, to take leases and seats in an exact order."""

import json
import os
import signal

_PROGRAM = """
    import fcntl, subprocess, sys
    from tfconf import TfconfError
    from tfconf._errors import print_problem
    from tfconf.host.nvml import Card
    from tfconf.locks import bookings, leases, seats, waiting

    FOLDER = os.environ["TFCONF_LEASE_DIR"]

    def answer(value):
        os.write(1, json.dumps(value).encode() + b"\\n")

    def cards(names, busy="", total=2):
        "Each letter is a card."
        return [Card(name, name, "", total, int(name in busy), int(name in busy)) for name in names]

    def lease(names, count=1, wait=0, busy="", total=2, say=answer, **options):
        found = cards(names, busy, total)
        leases.print_problem = (lambda note: say(note.message)) if say else print_problem
        return "".join(leases.take(lambda: found, count, wait, FOLDER, **options))

    def fork():
        "The child takes over the conversation, and the parent stays alive."
        if os.fork():
            import signal
            signal.pause()
        return os.getpid()

    def spawn():
        "The same, with a child that inherits no descriptor."
        subprocess.Popen([sys.executable, __file__, "announce"]).wait()
        os._exit(0)

    def restart():
        os.execv(sys.executable, [sys.executable, __file__, "announce"])

    if sys.argv[1:]:
        answer(os.getpid())
    for line in sys.stdin:
        try:
            answer(eval(line))
        except TfconfError as error:
            answer(f"error: {error}")
"""


class Puppet:
    def __init__(self, sh, **options):
        self.process = sh.start("python", "-B", sh.script(_PROGRAM), **options)

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return self

    def read(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(self, expression):
        return self.send(expression).read()

    def kill(self):
        """Only the first process. What it started goes on, until the test closes its input."""
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)


def race(sh, expression, number):
    """That many processes, let go together once all have started; each with its answer."""
    puppets = [Puppet(sh) for _ in range(number)]
    for puppet in puppets:
        puppet.ask("0")
    for puppet in puppets:
        puppet.send(expression)
    return {puppet: puppet.read() for puppet in puppets}
