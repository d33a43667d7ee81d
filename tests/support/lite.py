"""Scripts for the tests of TFLite and LiteRT."""

CONVERT = """
    import tensorflow as tf
    model = tf.Module()
    model.run = tf.function(lambda x: tf.tanh(x @ tf.ones([256, 256])), autograph=False)
    function = model.run.get_concrete_function(tf.TensorSpec([256, 256]))
    with open("model.tflite", "wb") as file:
        file.write(tf.lite.TFLiteConverter.from_concrete_functions([function], model).convert())
"""
THREADS_OF = """
kept = []
def threads_of(make, *arguments, **options):
    before = set(os.listdir("/proc/self/task"))
    kept.append(make("model.tflite", *arguments, **options))
    kept[-1].allocate_tensors()
    kept[-1].invoke()
    return len(set(os.listdir("/proc/self/task")) - before)
"""
COMPILED = """
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, HardwareAccelerator, Options
def run_once(model):
    model.run_by_index(0, model.create_input_buffers(0), model.create_output_buffers(0))
"""
