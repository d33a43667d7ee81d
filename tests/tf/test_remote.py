import contextlib
import http.server
import signal
import socket
import socketserver
import threading

import pytest

from support.distributed import start_server
from support.shell import worker

pytestmark = pytest.mark.tensorflow

QUEUES_OPS = "TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"


def test_ops_run_on_a_server_that_starts_late(sh, loopback, free_port):
    address = f"127.0.0.1:{free_port()}"
    sh.write("p.yaml", f"cluster: {{connect: 'grpc://{address}', timeout: 5m}}\nlogging: {{report: true}}")
    script = sh.script("""
        import threading, keras, tensorflow as tf
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(tf.ones((4, 1)), tf.ones((4, 1)), verbose=0)
        thread = threading.Thread(target=lambda: tell(in_thread=tf.add(1.0, 2).device))
        thread.start(); thread.join()
        tell(op=tf.add(1.0, 2).device, weights=model.weights[0].handle.device)
        tf.io.write_file("mark", "written by the server")
    """)
    client = sh.start("tfconf", "apply", "p.yaml", "--", "python", script, env=loopback)
    (elsewhere := sh.folder / "server").mkdir()
    start_server(sh, address, env=loopback, cwd=elsewhere)

    result = sh.finish(client)
    assert result.seen == dict.fromkeys(["in_thread", "op", "weights"], "/job:worker/replica:0/task:0/device:CPU:0")
    assert (elsewhere / "mark").exists()
    assert "/job:worker/replica:0/task:0/device:CPU:0" in result.err


def test_a_remote_op_is_done_when_its_call_returns(sh, loopback, free_port):
    address = f"127.0.0.1:{free_port()}"
    start_server(sh, address, env=loopback)
    script = """
        import os, tensorflow as tf
        numbers = tf.data.Dataset.from_generator(lambda: range(4), output_signature=tf.TensorSpec((), tf.int32))
        tell(total=int(sum(numbers)))
        large = tf.random.normal((2000, 2000))
        large @ large  # A queued write would wait behind this.
        tf.io.write_file("result", "the job's last write")
        tell(written=os.path.exists("result"))
        try:
            tf.io.write_file("result/inside-a-file", "")
        except tf.errors.OpError:
            tell(raised=True)
    """
    for way in ("command", "fork"):
        result = sh.under(f"cluster: {{connect: '{address}', timeout: 5m}}", script, way, env=loopback)
        assert result.seen == {"total": 6, "written": True, "raised": True}
        (sh.folder / "result").unlink()


@pytest.mark.parametrize(
    ("inherited", "section"), [({QUEUES_OPS: "true"}, ""), ({}, f"env: {{{QUEUES_OPS}: 'true'}}")], ids=["shell", "env"]
)
def test_a_user_can_have_remote_ops_queued(sh, inherited, section):
    sh.write("p.yaml", f"cluster: {{connect: '127.0.0.1:2'}}\n{section}")
    result = sh.tfconf("apply", "p.yaml", "--", "printenv", QUEUES_OPS, env=inherited)
    assert (result.out, result.warnings) == ("true\n", [])


@pytest.mark.parametrize(("listens", "cause"), [(False, "Connection refused"), (True, "it does not answer")])
def test_a_dead_or_mute_server_is_named(sh, listens, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        server = f"grpc://127.0.0.1:{port.getsockname()[1]}"
        result = sh.under(f"cluster: {{connect: '{server}', timeout: 0.5}}", "import tensorflow", code=1)
    assert f"no TensorFlow server at {server} within 0.5s: {cause}" in result.err


@pytest.fixture
def refusing_proxy():
    """Returns the variable that names a proxy which refuses every tunnel, and the list of what it was asked for."""
    asked = []

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_error(403)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield {"http_proxy": f"http://bob:hunter2@127.0.0.1:{proxy.server_port}"}, asked
        proxy.shutdown()


@pytest.fixture
def stalling_server():
    """Returns the address of a server that opens an HTTP/2 connection, and then answers nothing."""

    class Staller(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.request.sendall(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))
                while self.request.recv(4096):
                    pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Staller) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_proxy_that_refuses_is_named(sh, loopback, refusing_proxy, stalling_server):
    env, asked = refusing_proxy
    profile = f"cluster: {{connect: '{stalling_server}', timeout: 2}}"
    result = sh.under(profile, "import tensorflow", env=env | loopback, code=-signal.SIGTERM)
    assert stalling_server in asked
    assert "may connect through the proxy in http_proxy" in result.err
    assert "add 127.0.0.1 to no_proxy" in result.err
    assert "hunter2" not in result.err


def test_the_timeout_bounds_the_whole_connection(sh, loopback, refusing_proxy, stalling_server):
    env, asked = refusing_proxy
    profile = f"cluster: {{connect: '{stalling_server}', timeout: 3}}"
    result = sh.under(profile, "import tensorflow", env=env | loopback | {"no_proxy": "127.0.0.1,localhost"}, code=None)
    assert result.code != 0
    assert f"grpc://{stalling_server} answered, but could not be joined within 3s" in result.err
    assert asked == []


def test_the_doctor_and_the_job_warn_of_a_proxy_between_workers(sh, refusing_proxy):
    sh.write("p.yaml", "cluster: {workers: ['127.0.0.1:2', '127.0.0.1:3']}")
    env = refusing_proxy[0] | worker(0, 2)
    fix = "add 127.0.0.1 to no_proxy, or unset http_proxy"
    assert fix in str(sh.tfconf("doctor", "p.yaml", "--json", env=env, code=None).json["problems"])
    [warning] = sh.tfconf("apply", "p.yaml", "--", "true", env=env).warnings
    assert fix in warning
