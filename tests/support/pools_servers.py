"""gunicorn and uvicorn on a Unix socket, with a way to reach every worker. The prefix must exec the server."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

from .pools_folder import Workplace, result_of, wait_until

_APPS = """
    import work

    def wsgi(environ, start_response):
        body = work.answer().encode()
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    async def asgi(scope, receive, send):
        body = work.answer().encode()
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})
"""


def _states(pid):
    """Of each of the process's threads; none once it has gone."""
    states = set()
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                states.add(Path(f"/proc/{pid}/task/{thread}/stat").read_text().rpartition(")")[2].split()[0])
    return states


class _Server:
    def __init__(self, sh, prefix, env, source, count, *, preload=False, import_at_start=False, options=()):
        self._place, self._count, self._known = Workplace(sh, source, preload or import_at_start), count, set()
        self._place.write("serve.py", _APPS)
        # A socket's path must be short, so it is relative for the server and goes through /proc for the client.
        command = self._command(self._place.folder, f"{self._place.folder.name}/socket", preload)
        self.process = self._place.start([*prefix, *command, "--workers", count, *options], env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(300)

    @property
    def err(self):
        return self._place.err

    def ask(self):
        """Each worker's pid, with its result. A worker runs job() the first time that it is asked."""
        answers = {}
        try:
            while len(answers) < self._count:
                answer = self._request()
                answers[pid := answer["pid"]] = answer
                # The system favours one worker, so those that have answered are paused.
                os.kill(pid, signal.SIGSTOP)
                wait_until(lambda: _states(pid) <= {"T", "Z"})
        finally:
            for pid in answers:
                os.kill(pid, signal.SIGCONT)
        self._known = set(answers)
        return {pid: result_of(answer) for pid, answer in answers.items()}

    def kill(self, pid):
        assert pid in self._known
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not _states(pid))

    def grow(self):
        """Ask for one more worker."""
        self._count += 1
        self.process.send_signal(signal.SIGTTIN)

    def reload(self):
        """Returns once the workers that last answered have gone."""
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: not any(map(_states, self._known)))

    def _request(self):
        folder = os.open(self._place.folder, os.O_RDONLY)
        with contextlib.ExitStack() as at_end, socket.socket(socket.AF_UNIX) as client:
            at_end.callback(os.close, folder)
            path = f"/proc/self/fd/{folder}/socket"
            wait_until(lambda: self.process.poll() is not None or client.connect_ex(path) == 0)
            client.settimeout(300)
            reply = b""
            with contextlib.suppress(OSError):
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
                reply = b"".join(iter(lambda: client.recv(65536), b""))
        assert b" 200 " in reply.partition(b"\r\n")[0], self.err
        return json.loads(reply.partition(b"\r\n\r\n")[2])


class Gunicorn(_Server):
    def _command(self, folder, socket_path, preload):
        options = ["--pythonpath", folder, "--bind", f"unix:{socket_path}", "--timeout", "0", "--no-control-socket"]
        return ["gunicorn", "serve:wsgi", *options, *["--preload"] * preload]


class Uvicorn(_Server):
    """It has no preloading: with `preload`, each worker imports the module as it starts."""

    health_check_seconds = 600

    def _command(self, folder, socket_path, preload):
        options = ["--app-dir", folder, "--uds", socket_path, "--timeout-worker-healthcheck", self.health_check_seconds]
        return ["uvicorn", "serve:asgi", *options, "--lifespan", "off"]
