"""Times a step of about 1 ms with and without the step counter, and prints the ratios as JSON.

It must run under the counter. The two alternate step by step in one process, since the cost is far smaller than the
difference between two processes. The medians leave out the 20 steps a second that write the times.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager.context import Context

_STEP_SECONDS = 0.001
_STEPS_PER_ROUND = 1000


def seconds_of(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    return time.perf_counter() - began


def one_millisecond_step() -> Callable[[], object]:
    """Return the first of ever larger matrix products that takes nearly a millisecond at its fastest."""
    product, size = tf.function(lambda matrix: tf.reduce_sum(matrix @ matrix), autograph=False), 64
    while True:
        matrix = tf.random.normal([size, size])

        def step(matrix: tf.Tensor = matrix) -> object:
            return product(matrix).numpy()

        if min(seconds_of(step) for _ in range(30)) >= 0.8 * _STEP_SECONDS:
            return step
        size += 16


def main(rounds: int) -> None:
    counting, plain = Context.call_function, Context.call_function.__wrapped__
    step, ratios, step_seconds = one_millisecond_step(), [], []
    for _ in range(rounds):
        seconds = {counting: [], plain: []}
        for call_function in [counting, plain, plain, counting] * (_STEPS_PER_ROUND // 2):
            Context.call_function = call_function
            seconds[call_function].append(seconds_of(step))
        step_seconds.append(statistics.median(seconds[plain]))
        ratios.append(statistics.median(seconds[counting]) / step_seconds[-1])
    print(json.dumps({"ratios": ratios, "step_seconds": statistics.median(step_seconds)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
