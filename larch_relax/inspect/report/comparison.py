"""What grew between two builds, and why."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from larch_relax.inspect.report.baseline import (
    Baseline,
    Build,
    FunctionKey,
    MeasuredFunction,
    Parts,
    SiteKind,
)
from larch_relax.inspect.report.paths import path_parts
from larch_relax.inspect.report.tables import NO_FUNCTION
from larch_relax.tuples import NamedTuple

CAUSES = {
    "code": "instructions in the objects, before relaxation",
    "relaxation": "more or fewer instructions deleted",
    "padding": "NOPs kept for alignment",
    "folding": "more or less code left out by --icf",
    "islands": "branch islands",
    "other": "gaps between input sections, and stubs",
    "data": "data in the objects, before strings are merged",
}
_MOST_FOLDERS_COMPARED = 8
Item = TypeVar("Item", bound=Hashable)


class Growth(NamedTuple):
    """`change` is the sum of `causes`. A size is None where a build lacks the thing, or does not tell."""

    name: str
    object: str | None
    before: int | None
    after: int | None
    change: int
    causes: dict[str, int]


class Count(NamedTuple):
    name: str
    before: int
    after: int


class Lengthened(NamedTuple):
    """Sites of one function and symbol that were short in the baseline, and are now left long."""

    object: str
    function: str
    symbol: str
    reason: str
    sites: int


class Comparison(NamedTuple):
    """The lists hold only what changed, with the most growth first."""

    path: str
    program: str | None
    has_function_sizes: bool
    code: Growth
    data: Growth
    got: Count
    by_output: list[Growth]
    by_object: list[Growth]
    by_function: list[Growth]
    saved_by_rule: list[Count]
    left_long: list[Count]
    lengthened: list[Lengthened]


def compare(baseline: Baseline, new: Build) -> Comparison:
    old = baseline.build
    objects = _pair_objects(old, new)
    functions = _pair_functions(old, new, {was: now for was, now in objects if was and now})
    by_object = (
        _growth(now or was or "", None, old.objects.get(was or ""), new.objects.get(now or ""))
        for was, now in objects
    )
    return Comparison(
        path=baseline.path,
        program=old.program or None,
        has_function_sizes=old.has_function_sizes,
        code=_growth("code", None, _sum(old, is_code=True), _sum(new, is_code=True)),
        data=_growth("data", None, _sum(old, is_code=False), _sum(new, is_code=False)),
        got=Count("GOT", old.got_bytes, new.got_bytes),
        by_output=_changed(
            _growth(name, None, old.outputs.get(name), new.outputs.get(name))
            for name in {**old.outputs, **new.outputs}
        ),
        by_object=_changed(by_object),
        by_function=_changed(_function_growth(*pair, old.has_function_sizes) for pair in functions),
        saved_by_rule=_counts(old.saved_by_rule, new.saved_by_rule),
        left_long=_counts(old.left_long, new.left_long),
        lengthened=sorted(
            (row for key, was, now in functions if was and now for row in _lengthened(key, was, now)),
            key=lambda row: -row.sites,
        ),
    )


def _sum(build: Build, *, is_code: bool) -> Parts:
    total: Parts = Counter()
    for name, parts in build.outputs.items():
        if (name in build.code_outputs) == is_code:
            total.update(parts)
    return total


def _growth(name: str, owner: str | None, old: Parts | None, new: Parts | None) -> Growth:
    before, after = (None if parts is None else parts.total() for parts in (old, new))
    causes = {cause: (new[cause] if new else 0) - (old[cause] if old else 0) for cause in CAUSES}
    return Growth(name, owner, before, after, sum(causes.values()), causes)


def _function_growth(
    key: FunctionKey, old: MeasuredFunction | None, new: MeasuredFunction | None, has_sizes: bool
) -> Growth:
    growth = _growth(key.name, key.object, old.parts if old else None, new.parts if new else None)
    if has_sizes:
        return growth
    causes = growth.causes | {"code": 0}
    return growth._replace(before=None, change=sum(causes.values()), causes=causes)


def _changed(rows: Iterable[Growth]) -> list[Growth]:
    return sorted((row for row in rows if any(row.causes.values())), key=lambda row: (-row.change, row.name))


def _counts(old: Mapping[str, int], new: Mapping[str, int]) -> list[Count]:
    rows = (Count(name, old.get(name, 0), new.get(name, 0)) for name in {**old, **new})
    return sorted((row for row in rows if row.before != row.after), key=lambda row: row.before - row.after)


def _lengthened(key: FunctionKey, old: MeasuredFunction, new: MeasuredFunction) -> Iterator[Lengthened]:
    """Offsets do not survive an edit, so sites are told apart only by their symbols."""
    if old.sites != new.sites:
        lost = old.sites - new.sites
        for (symbol, reason), gained in (new.sites - old.sites).items():
            if reason and (count := min(gained, lost[SiteKind(symbol, "")])):
                lost[SiteKind(symbol, "")] -= count
                yield Lengthened(key.object, key.name, symbol, reason, count)


def _pair_objects(old: Build, new: Build) -> list[tuple[str | None, str | None]]:
    """By path or, since two builds often have a folder each, by as much of its end as they share."""

    def tail(depth: int, path: str) -> list[Hashable]:
        return [tuple(path_parts(path)[-depth:])]

    rounds: list[Callable[[str], list[Hashable]]] = [lambda path: [path]]
    rounds += [partial(tail, depth) for depth in range(_MOST_FOLDERS_COMPARED + 1, 0, -1)]
    return _pair(old.objects, new.objects, [(keys, keys) for keys in rounds])


def _pair_functions(
    old: Build, new: Build, renamed: Mapping[str, str]
) -> list[tuple[FunctionKey, MeasuredFunction | None, MeasuredFunction | None]]:
    """By any of their names: first within an object, and then those that moved to another."""

    def in_object(build: Build, objects: Mapping[str, str], key: FunctionKey) -> list[Hashable]:
        owner = objects.get(key.object, key.object)
        return [(owner, name, key.occurrence) for name in build.functions[key].names]

    def anywhere(build: Build, key: FunctionKey) -> list[Hashable]:
        return [name for name in build.functions[key].names if name != NO_FUNCTION]

    rounds = [
        (partial(in_object, old, renamed), partial(in_object, new, {})),
        (partial(anywhere, old), partial(anywhere, new)),
    ]
    return [
        (key, old.functions[was] if was else None, new.functions[now] if now else None)
        for was, now in _pair(old.functions, new.functions, rounds)
        if (key := now or was)
    ]


def _pair(
    old: Iterable[Item],
    new: Iterable[Item],
    rounds: Iterable[tuple[Callable[[Item], list[Hashable]], Callable[[Item], list[Hashable]]]],
) -> list[tuple[Item | None, Item | None]]:
    """Each round gives the keys of old and of new items, and pairs those that alone have a key."""
    gone, added = dict.fromkeys(old), dict.fromkeys(new)
    pairs: list[tuple[Item | None, Item | None]] = []
    for old_keys, new_keys in rounds:
        holders = _sole_holders(gone, old_keys)
        for key, now in _sole_holders(added, new_keys).items():
            if (was := holders.get(key)) is not None and was in gone and now in added:
                pairs.append((was, now))
                del gone[was], added[now]
    return [*pairs, *((was, None) for was in gone), *((None, now) for now in added)]


def _sole_holders(items: Iterable[Item], keys_of: Callable[[Item], list[Hashable]]) -> dict[Hashable, Item]:
    held = [(key, item) for item in items for key in keys_of(item)]
    counts = Counter(key for key, _ in held)
    return {key: item for key, item in held if counts[key] == 1}
