"""`typing.NamedTuple`, at a quarter of the cost for each class. A link defines more than a hundred.

The standard one checks every annotation, and compiles a constructor for every class. Here, classes
of one size share the constructor's code, and all share their methods.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, Self

__all__ = ["NamedTuple"]

_new = tuple.__new__
_MAX_FIELDS = 40
_NUMBERED = [f"field{number}" for number in range(_MAX_FIELDS)]
_READERS = attrgetter(*_NUMBERED)(namedtuple("Numbered", _NUMBERED))
"""Each reads one place of any tuple."""


class _Methods(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]
    _places: dict[str, int]

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Self:
        values, places = list(self), self._places
        for name, value in changes.items():
            values[places[name]] = value
        return _new(type(self), values)

    __replace__ = _replace

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        members = (f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({', '.join(members)})"


@cache
def _constructor(size: int) -> CodeType:
    fields = "".join(f"{name}, " for name in _NUMBERED[:size])
    function: Callable[..., object] = eval(f"lambda _cls, {fields}: _new(_cls, ({fields}))")
    return function.__code__


class _Definer(type):
    """Gives a plain class, since `isinstance` is slower with a metaclass."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        defined: Any = type(name, (_Methods,), members | {"__slots__": ()})
        fields = defined._fields = tuple(defined.__annotations__)
        defined.__match_args__ = fields  # type: ignore[misc]
        defined._places = {field: place for place, field in enumerate(fields)}
        defined._field_defaults = {field: members[field] for field in fields if field in members}
        code = _constructor(len(fields)).replace(co_varnames=("_cls", *fields), co_qualname=name)
        defined.__new__ = FunctionType(code, globals(), name, tuple(defined._field_defaults.values()))
        for field, reader in zip(fields, _READERS[: len(fields)], strict=True):
            setattr(defined, field, reader)
        return defined


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Definer, "NamedTuple", (), {})
