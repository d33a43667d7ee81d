"""Converts, runs and serves MobileNetV2 with random weights, as model.tflite. It knows nothing of tfconf.

Usage: lite_job.py convert, lite_job.py turns MEETING SIDE, or gunicorn 'lite_job:app("FOLDER")'
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from turns import Turns

THREADS = "LITE_JOB_THREADS"  # This variable holds the `num_threads` to pass, or nothing.
_SHAPE = (160, 160, 3)


def convert() -> None:
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(_SHAPE, weights=None)
    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def _warmed_up() -> Callable[[], Any]:
    import numpy
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter("model.tflite", num_threads=int(os.environ.get(THREADS) or 0) or None)
    model.allocate_tensors()
    image = numpy.random.default_rng(0).random((1, *_SHAPE), "float32")
    [source], [result] = model.get_input_details(), model.get_output_details()

    def classify() -> Any:
        model.set_tensor(source["index"], image)
        model.invoke()
        return model.get_tensor(result["index"]).argmax()

    for _ in range(10):
        classify()
    return classify


def app(ready_folder: str) -> Callable[..., list[bytes]]:
    classify = _warmed_up()
    Path(ready_folder, str(os.getpid())).touch()

    def respond(environ: Any, start_response: Any) -> list[bytes]:
        start_response("200 OK", [])
        return [str(classify()).encode()]

    return respond


def calls_per_second(meeting: str, side: int) -> float:
    classify, turns = _warmed_up(), Turns(meeting, 2, side, count=8, length=0.25)
    for _ in turns:
        classify()
    return turns.steps_per_second()


if __name__ == "__main__":
    if sys.argv[1] == "convert":
        convert()
    else:
        print(calls_per_second(sys.argv[2], int(sys.argv[3])))
