import socket

import pytest

pytestmark = pytest.mark.tensorflow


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
        tell(op=tf.add(1.0, 2).device, weights=model.weights[0].value.device)
        tf.io.write_file("mark", "written by the server")
    """)
    client = sh.start("tfconf", "apply", "p.yaml", "--", "python", script, env=loopback)
    (elsewhere := sh.folder / "server").mkdir()
    server = f"import tensorflow as tf; tf.distribute.Server({{'worker': ['{address}']}}, 'worker', 0).join()"
    sh.start("python", "-c", server, env=loopback, cwd=elsewhere)

    result = sh.finish(client)
    assert result.seen == dict.fromkeys(["in_thread", "op", "weights"], "/job:worker/replica:0/task:0/device:CPU:0")
    assert (elsewhere / "mark").exists()
    assert "/job:worker/replica:0/task:0/device:CPU:0" in result.err


@pytest.mark.parametrize(("listens", "cause"), [(False, "Connection refused"), (True, "it does not answer")])
def test_a_dead_or_mute_server_is_named(sh, listens, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        server = f"grpc://127.0.0.1:{port.getsockname()[1]}"
        result = sh.under(f"cluster: {{connect: '{server}', timeout: 0.5}}", "import tensorflow", code=1)
    assert f"no TensorFlow server at {server} within 0.5s: {cause}" in result.err
