"""Our quick NamedTuple, against the standard one."""

import copy
import pickle
import typing

import pytest

from tfconf import _records


class Ours(_records.NamedTuple):
    name: str
    size: int = 3


class Theirs(typing.NamedTuple):
    name: str
    size: int = 3


def uses(kind):
    one = kind("a")
    match kind("b", size=4):
        case kind(name, size):
            matched = name, size
    copies = copy.deepcopy(one), pickle.loads(pickle.dumps(one))
    return one, one.size, one._replace(size=5), one._asdict(), matched, copies, hash(one), repr(one).partition("(")[2]


def test_it_behaves_as_the_standard_one():
    assert uses(Ours) == uses(Theirs)


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), (("a", 1, 2), {}), (("a",), {"name": "b"}), (("a",), {"x": 1})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError):
        Ours(*values, **named)
