"""The fork server of multiprocessing, which from Python 3.14 imports the main script itself."""

import pytest

# An older Python's server imports the module `job` instead, with the same result.
JOB = """
import multiprocessing, os, sys

if any("forkserver" in word for word in sys.orig_argv):
    import tensorflow as tf
    tf.config.list_physical_devices()

def cores(barrier):
    tf.constant(1) + 1
    os.write(1, f"{sorted(os.sched_getaffinity(0))}\\n".encode())
    barrier.wait(300)

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    if sys.version_info < (3, 14):
        multiprocessing.set_forkserver_preload(["job"])
    barrier = multiprocessing.Barrier(2)
    with multiprocessing.Pool(2, cores, [barrier]) as pool:
        pool.apply(abs, [1])
"""


@pytest.mark.two_cpus
def test_a_fork_server_that_uses_tensorflow_leaves_the_seats_to_its_workers(sh):
    sh.write("job.py", JOB)
    result = sh.tfconf("apply", "pool", "--set", "workers.count=2", "--", "python", "job.py")
    first, second = result.out.splitlines()
    assert first != second
