"""What a job saves, converts or sends is the same as without tfconf, byte for byte where TensorFlow allows."""

import re
import zipfile

import pytest

pytestmark = pytest.mark.tensorflow
SAVE_EVERYTHING = """
    import keras, pathlib, re, tensorflow as tf
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.python.distribute.coordinator import values

    class Summer(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([4])])
        def reduce(self, x):
            return tf.data.Dataset.from_tensor_slices(x).reduce(0.0, lambda total, row: total + row)

        @tf.function(input_signature=[tf.TensorSpec([4])])
        def iterate(self, x):
            return next(iter(tf.data.Dataset.from_tensor_slices(x)))

    os.chdir(os.environ["OUT"])
    summer = Summer()
    tell(total=float(summer.reduce(tf.ones(4))))  # The function that has run is the one that is saved.
    tf.saved_model.save(summer, "saved_model")
    # TensorFlow numbers its functions by a counter of all that the process has made, so the numbers are left out.
    saved = saved_model_pb2.SavedModel.FromString(pathlib.Path("saved_model/saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        if "config_proto" in node.attr:  # The entries of its maps come in any order.
            config = node.attr["config_proto"]
            config.s = tf.compat.v1.ConfigProto.FromString(config.s).SerializeToString(deterministic=True)
    lines = re.sub(r"_[0-9]+\\b", "", str(saved)).splitlines()
    pathlib.Path("saved_model/saved_model.pb").write_text("\\n".join(sorted(lines)))
    pathlib.Path("saved_model/fingerprint.pb").unlink(missing_ok=True)  # It holds a random identifier.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([summer.reduce.get_concrete_function()], summer)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    # The attributes of an op come in any order, so the model's words are compared.
    pathlib.Path("model.tflite").write_bytes(b" ".join(sorted(re.findall(b"[A-Za-z]{4,}", converter.convert()))))

    nested = tf.data.Dataset.range(3).map(lambda n: tf.data.Dataset.range(n).reduce(n, tf.add))
    sent = tf.compat.v1.GraphDef.FromString(values.serialize_dataset_to_graph(nested).numpy())
    nodes = [*sent.node, *(node for function in sent.library.function for node in function.node_def)]
    tell(sent=sorted(node.op for node in nodes))

    with tf.Graph().as_default():
        tf.compat.v1.data.make_initializable_iterator(tf.data.Dataset.range(3)).get_next()
        tf.compat.v1.train.export_meta_graph("graph.meta")

    keras.utils.set_random_seed(1)
    rows = tf.data.Dataset.from_tensor_slices((tf.ones((8, 1)), tf.ones((8, 1)))).batch(2)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(rows, verbose=0, shuffle=False)
    model.save("model.keras")
    position = iter(tf.data.Dataset.range(8))
    next(position)
    tf.train.Checkpoint(model=model, position=position).write("checkpoint")
"""


def contents(folder):
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    if not zipfile.is_zipfile(folder / "model.keras"):  # An older Keras writes plain HDF5.
        return files
    with zipfile.ZipFile(folder / "model.keras") as archive:
        # Keras writes the time, and the addresses of Python objects.
        config = re.sub(rb'"shared_object_id": \d+', b"", archive.read("config.json"))
        files["model.keras"] = config, archive.read("model.weights.h5")
    return files


def test_saved_files_are_the_same_as_without_tfconf(sh):
    for name in ("bare", "configured"):
        (sh.folder / name).mkdir()
    same_hashes = {"PYTHONHASHSEED": "1"}
    bare = sh.python(SAVE_EVERYTHING, env=same_hashes | {"OUT": "bare"})
    configured = sh.under("extends: container", SAVE_EVERYTHING, env=same_hashes | {"OUT": "configured"})
    assert configured.seen == bare.seen
    expected, found = contents(sh.folder / "bare"), contents(sh.folder / "configured")
    assert {"saved_model/saved_model.pb", "model.tflite", "graph.meta", "checkpoint.index"} <= expected.keys()
    assert found.keys() == expected.keys()
    assert [name for name in expected if found[name] != expected[name]] == []
