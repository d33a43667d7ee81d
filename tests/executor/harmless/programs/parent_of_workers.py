"""Starts children in every usual way, sets up its own logging after the import, and ends with an exception."""

import atexit
import logging
import multiprocessing
import os
import pathlib
import subprocess
import sys


def square(number):
    return number * number, os.environ.get("STAGE"), "tensorflow" in sys.modules


if __name__ == "__main__":
    atexit.register(pathlib.Path("at_exit.txt").write_text, "ran")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(pool.map(square, range(3)), flush=True)

    import tensorflow as tf

    logging.basicConfig(level=logging.INFO, format="%(name)s %(message)s")
    os.environ["STAGE"] = "imported"
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(square, range(3)), flush=True)
    subprocess.run(["sh", "-c", "echo $STAGE > child.txt; echo own: from a child >&2"], check=True)
    os.chdir(os.pardir)
    print(tf.reduce_sum(tf.range(5)).numpy(), flush=True)
    os.chdir("work")
    logging.info("own: through the root logger")
    raise ValueError("own: the end")
