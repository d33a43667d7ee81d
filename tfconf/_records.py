"""`typing.NamedTuple`, but quick to define. Every job's start defines a hundred records, twice over.

The standard one compiles each field's annotation and a constructor, which would be a quarter of all that tfconf costs.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


class _Record(tuple[Any, ...]):
    _fields: tuple[str, ...] = ()
    _field_defaults: dict[str, Any]

    def __init_subclass__(cls) -> None:
        cls._fields = cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[attr-defined, misc]
        cls._field_defaults = {name: vars(cls)[name] for name in cls._fields if name in vars(cls)}
        for place, name in enumerate(cls._fields):
            setattr(cls, name, property(operator.itemgetter(place)))

    def __new__(cls, *values: Any, **named: Any) -> _Record:
        rest, known = cls._fields[len(values) :], cls._field_defaults | named
        if len(values) > len(cls._fields) or named.keys() - rest or rest - known.keys():
            raise TypeError(f"{cls.__name__} takes {cls._fields}")
        return super().__new__(cls, (*values, *map(known.get, rest)))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> _Record:
        return type(self)(**self._asdict() | changes)


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = _Record
