"""Our NamedTuple behaves as the standard one."""

import copy
import gc
import inspect
import pickle
import runpy
import typing

import pytest

from larch_relax import tuples


class Ours(tuples.NamedTuple):
    """A row."""

    name: str
    count: int = 1
    rest: tuple = ()

    @property
    def twice(self):
        return 2 * self.count


class Standard(typing.NamedTuple):
    """A row."""

    name: str
    count: int = 1
    rest: tuple = ()

    @property
    def twice(self):
        return 2 * self.count


def matched(kind):
    match kind("a", 2):
        case kind(name, count):
            return name, count


USES = {
    "defaults": lambda kind: kind("a"),
    "keywords": lambda kind: kind(rest=(3,), name="a"),
    "fields": lambda kind: (kind("a", 2).name, kind("a", 2).count, kind("a", 2).twice),
    "replace": lambda kind: kind("a")._replace(rest=(1,), name="b"),
    "make": lambda kind: kind._make(iter(("a", 2, ()))),
    "asdict": lambda kind: kind("a")._asdict(),
    "description": lambda kind: (kind._fields, kind._field_defaults, kind.__annotations__, kind.__doc__),
    "signature": lambda kind: list(inspect.signature(kind).parameters),
    "pickle": lambda kind: pickle.loads(pickle.dumps(kind("a", 2))),
    "copy": lambda kind: copy.deepcopy(kind("a", 2)),
    "hash": lambda kind: hash(kind("a")),
    "match": matched,
}


@pytest.mark.parametrize("use", USES)
def test_it_gives_what_the_standard_one_gives(use):
    assert repr(USES[use](Ours)) == repr(USES[use](Standard)).replace("Standard", "Ours")


def test_it_loads_whenever_the_collector_runs():
    before = gc.get_threshold()
    try:
        for threshold in range(1, 250):
            gc.set_threshold(threshold, 1000)
            gc.collect(0)

            class Pair(runpy.run_path(tuples.__file__)["NamedTuple"]):
                first: int
                second: int

            assert tuple.__new__(Pair, (1, 2)).second == 2
    finally:
        gc.set_threshold(*before)


def test_it_refuses_misuse():
    with pytest.raises(TypeError, match="name"):
        Ours()
    with pytest.raises(KeyError, match="size"):
        Ours("a")._replace(size=1)
    for member in ("name", "other"):
        with pytest.raises(AttributeError):
            setattr(Ours("a"), member, "b")
