"""Gives tf.data pipelines default options, and keeps those out of the graphs that a job saves or converts.

A graph that only runs is never serialized in Python, so it keeps them.
"""

import contextvars
import copy
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from .._boot import foreign
from .patching import Change, wrap

Options = dict[tuple[str, str], int]  # Each option is named by its group and its name in tf.data.Options.

_OUR_NODE = "tfconf_default_options"  # This is the name of each node that gives a dataset our options.

_defaults: Options = {}
_is_paused = contextvars.ContextVar("is_paused", default=False)
# Adding options takes half as long as a whole pass over a tiny dataset, so each eager dataset's result is kept.
_tensors_with_options: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def add_defaults(options: Options) -> Change:
    """Give these options to each dataset that is iterated from now on, unless it has them itself."""
    # The patches that keep our options out come first, so that nothing is added if one of them is missing.
    wrap(foreign.GRAPH_WITH_OPTIONS, _serialize)
    # A pipeline that passes through one of these is not iterated by this process. It is sent to another host, or it is
    # part of an outer pipeline, whose threads it uses.
    for name in foreign.NOT_ITERATED_HERE:
        wrap(name, _call_without_options)
    wrap(foreign.BEFORE_ITERATION, _before_iteration)  # Every iterator, a distributed one too, calls this method.
    # A tf.function cannot see the options of a dataset that is passed to it, so that one gets ours on its way in.
    wrap(foreign.DATASET_AS_ARGUMENT, _as_argument)
    _defaults.update(options)
    _tensors_with_options.clear()

    def undo() -> None:
        for option in options:
            del _defaults[option]
        _tensors_with_options.clear()

    return Change(undo)


def _eager_tensor_of(dataset: Any) -> Any:
    if dataset not in _tensors_with_options:
        _tensors_with_options[dataset] = _tensor_with_defaults(dataset, dataset.options())
    return _tensors_with_options[dataset]


def _as_argument(original: Any, spec: Any, dataset: Any) -> Any:
    tensor = original(spec, dataset)
    is_eager = sys.modules["tensorflow"].executing_eagerly() and type(tensor).__name__ == "EagerTensor"
    return _eager_tensor_of(dataset) if is_eager and hasattr(dataset, "options") and not _is_paused.get() else tensor


def _before_iteration(original: Any, dataset: Any) -> Any:
    dataset = original(dataset)
    if _is_paused.get():
        return dataset
    if sys.modules["tensorflow"].executing_eagerly():
        return _copy_with(_eager_tensor_of(dataset), dataset)
    if _hides_its_options(dataset):
        return dataset
    return _copy_with(_tensor_with_defaults(dataset, foreign.DATASETS_OPTIONS.of(dataset)), dataset)


def _call_without_options(original: Any, *args: Any, **kwargs: Any) -> Any:
    token = _is_paused.set(True)
    try:
        return original(*args, **kwargs)
    finally:
        _is_paused.reset(token)


def _tensor_with_defaults(dataset: Any, own_options: Any) -> Any:
    """Return a tensor for the dataset, with the default options that it lacks. It does not keep the dataset alive."""
    tf, tensor = sys.modules["tensorflow"], foreign.DATASETS_TENSOR.of(dataset)
    missing = [(group, name) for group, name in _defaults if getattr(getattr(own_options, group), name) is None]
    if not missing:
        return tensor
    options = tf.data.Options()
    for group, name in missing:
        setattr(getattr(options, group), name, _defaults[group, name])
    serialized = foreign.OPTIONS_AS_MESSAGE.of(options)().SerializeToString()
    structure = foreign.DATASETS_STRUCTURE.of(dataset)
    with foreign.COLOCATE_WITH.find()(tensor):
        return tf.raw_ops.OptionsDataset(
            input_dataset=tensor, serialized_options=serialized, name=_OUR_NODE, **structure
        )


def _copy_with(tensor: Any, dataset: Any) -> Any:
    twin = copy.copy(dataset)
    foreign.DATASETS_STORED_TENSOR.set(twin, tensor)
    return twin


def _hides_its_options(dataset: Any) -> bool:
    """Return whether the pipeline was passed into a tf.function, where the options that it has cannot be seen."""
    waiting, found = [dataset], {}
    while waiting:
        stage = waiting.pop()
        if id(stage) not in found:
            found[id(stage)] = stage
            waiting += foreign.DATASETS_INPUTS.of(stage)()
    return any(type(stage) is foreign.PASSED_DATASET.find() for stage in found.values())


def _serialize(original: Any, *args: Any, **kwargs: Any) -> Any:
    graph_def, version = original(*args, **kwargs)
    _remove_our_nodes(graph_def.node, {})
    for function in graph_def.library.function:
        _remove_our_nodes(function.node_def, function.ret)
    return graph_def, version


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
