"""Gives tf.data pipelines default options, and keeps tfconf's traces out of the graphs that a job saves or converts.

A graph that only runs is never serialized in Python, so it keeps them. This uses TensorFlow's private names.
"""

import contextvars
import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import tensorflow_internals
from .patching import find, wrap
from .tensorflow_internals import Config

_OUR_NODE = "tfconf_default_options"  # This is the name of each node that gives a dataset our options.
# A pipeline that passes through one of these is not iterated by this process. It is sent to another host, or it is
# part of an outer pipeline, whose threads it uses.
_NOT_ITERATED_HERE = [
    (["tensorflow.python.data.experimental.ops.data_service_ops"], "_register_dataset"),
    (["tensorflow.python.data.experimental.ops.distribute"], "replicate"),
    (["tensorflow.python.distribute.coordinator.values"], "serialize_dataset_to_graph"),
    (["tensorflow.python.data.ops.structured_function", "StructuredFunctionWrapper"], "__init__"),
]

_is_paused = contextvars.ContextVar("is_paused", default=False)
# Adding options takes half as long as a whole pass over a tiny dataset, so each eager dataset's result is kept.
_tensors_with_options: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def add_default_options(missing_from: Callable[[Any], Any]) -> None:
    """From now on, give each iterated dataset the options that `missing_from` returns for its own, unless None."""

    def eager_tensor_of(dataset: Any) -> Any:
        if dataset not in _tensors_with_options:
            _tensors_with_options[dataset] = _tensor_with(missing_from(dataset.options()), dataset)
        return _tensors_with_options[dataset]

    def as_argument(original: Any, spec: Any, dataset: Any) -> Any:
        tensor = original(spec, dataset)
        is_eager = sys.modules["tensorflow"].executing_eagerly() and type(tensor).__name__ == "EagerTensor"
        return eager_tensor_of(dataset) if is_eager and hasattr(dataset, "options") and not _is_paused.get() else tensor

    def before_iteration(original: Any, dataset: Any) -> Any:
        dataset = original(dataset)
        if _is_paused.get():
            return dataset
        if sys.modules["tensorflow"].executing_eagerly():
            return _copy_with(eager_tensor_of(dataset), dataset)
        if _hides_its_options(dataset):
            return dataset
        return _copy_with(_tensor_with(missing_from(dataset._options_attr), dataset), dataset)

    _tensors_with_options.clear()
    # Every iterator, a distributed one too, passes its dataset through this method.
    wrap(find("tensorflow.python.data.ops.dataset_ops", "DatasetV2"), "_apply_debug_options", before_iteration)
    # A tf.function cannot see the options of a dataset that is passed to it, so that one gets ours on its way in.
    wrap(find("tensorflow.python.data.ops.dataset_ops", "DatasetSpec"), "_to_components", as_argument)
    for owner, name in _NOT_ITERATED_HERE:
        wrap(find(*owner), name, _call_without_options)


def _call_without_options(original: Any, *args: Any, **kwargs: Any) -> Any:
    token = _is_paused.set(True)
    try:
        return original(*args, **kwargs)
    finally:
        _is_paused.reset(token)


def _tensor_with(options: Any, dataset: Any) -> Any:
    """Return the tensor that stands for the dataset with these options added. It does not keep the dataset alive."""
    tf, tensor = sys.modules["tensorflow"], dataset._variant_tensor
    if options is None:
        return tensor
    with find("tensorflow.python.framework.ops").colocate_with(tensor):
        serialized = options._to_proto().SerializeToString()
        return tf.raw_ops.OptionsDataset(
            input_dataset=tensor, serialized_options=serialized, name=_OUR_NODE, **dataset._flat_structure
        )


def _copy_with(tensor: Any, dataset: Any) -> Any:
    twin = copy.copy(dataset)
    twin._variant_tensor_attr = tensor
    return twin


def _hides_its_options(dataset: Any) -> bool:
    """Return whether the pipeline was passed into a tf.function, where the options that it has cannot be seen."""
    waiting, found = [dataset], {}
    while waiting:
        stage = waiting.pop()
        if id(stage) not in found:
            found[id(stage)] = stage
            waiting += stage._inputs()
    return any(type(stage).__name__ == "_VariantDataset" for stage in found.values())


def keep_saved_graphs_clean() -> None:
    wrap(find("tensorflow.python.framework.ops", "Graph"), "_as_graph_def", _serialize)


def _serialize(original: Any, *args: Any, **kwargs: Any) -> Any:
    graph_def, version = original(*args, **kwargs)
    configs = tensorflow_internals.function_configs()
    parts: list[tuple[Any, Any]] = [(graph_def.node, {})]
    parts += [(function.node_def, function.ret) for function in graph_def.library.function]
    for nodes, outputs in parts:
        _remove_our_nodes(nodes, outputs)
        for node in nodes:
            if configs and "config_proto" in node.attr and node.attr["config_proto"].s:
                node.attr["config_proto"].s = _without_our_fields(node.attr["config_proto"].s, *configs)
    return graph_def, version


def _without_our_fields(serialized: bytes, configured: Config, bare: Config) -> bytes:
    """Return a function call's config as it would be without tfconf. It holds the thread counts, among others."""
    config = type(bare).FromString(serialized)
    _restore_fields(config, configured, bare)
    return bytes(config.SerializeToString())


def _restore_fields(message: Any, configured: Any, bare: Any) -> None:
    """Give its bare value to each field of a protobuf message that has the configured one."""
    bare_fields = {field.name for field, _ in bare.ListFields()}
    for name in bare_fields | {field.name for field, _ in configured.ListFields()}:
        value, ours, bare_value = getattr(message, name), getattr(configured, name), getattr(bare, name)
        if ours == bare_value:
            continue
        if value == ours:
            message.ClearField(name)
            if name in bare_fields:
                message.MergeFrom(type(message)(**{name: bare_value}))
        elif hasattr(value, "ListFields"):
            _restore_fields(value, ours, bare_value)


def _remove_our_nodes(nodes: Any, outputs: Any) -> None:
    """Delete our nodes, and connect whatever read one of them to the dataset that it was given."""
    ours = [node for node in nodes if node.op == "OptionsDataset" and _OUR_NODE in node.name]
    if not ours:
        return
    sources = {node.name: node.input[0] for node in ours}

    def reconnected(inputs: Iterable[str]) -> Iterator[str]:
        for name in inputs:
            while name.partition(":")[0] in sources:
                name = sources[name.partition(":")[0]]
            if name.removeprefix("^") not in sources:  # An input that starts with ^ only orders two nodes.
                yield name

    for node in ours:
        nodes.remove(node)
    for node in nodes:
        node.input[:] = list(reconnected(node.input))
    outputs.update(dict(zip(outputs, reconnected(outputs.values()), strict=True)))
