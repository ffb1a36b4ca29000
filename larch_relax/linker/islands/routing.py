"""Finding a chain of pools for each far call, in one layout.

A chain grows from the target towards the caller, each time to the farthest pool in reach. That takes the
fewest hops, and gives all callers on one side of a target the same chain, which each joins where it can.
"""

from collections.abc import Iterator
from functools import cache
from itertools import chain, product

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    join,
    join_tables,
    mask_of,
    number_distinct,
    starts_of,
    take,
)
from larch_relax.linker.islands.hosts import Grade, Hosts, Residence
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.tuples import NamedTuple

assert r.B26.reach is not None
REACH = r.B26.reach
_MARGIN = 1 << 20
"""Left unused if it can be, for the pools that are yet to come between."""
_STRETCH_BITS = 24
"""New pools go only behind the first and the last host of each 16 MiB."""


class FarCalls(NamedTuple):
    row: Column
    address: Column
    distance: Column
    output: Column
    target_output: Column
    """Or -1, for an absolute address."""


class Pools(NamedTuple):
    """By host: the addresses of the first and the last island that its pool has, or would have."""

    first: Column
    last: Column
    exists: Mask


class Hops(NamedTuple):
    """A call passes through that host's pool. At level 0, the next stop is its target."""

    call: Column
    level: Column
    host: Column


NO_HOPS = Hops(NO_ROWS, NO_ROWS, NO_ROWS)


class Paths(NamedTuple):
    """Calls that join one chain at one place go the same way, so only the first of them has hops."""

    hops: Hops
    leader: Column
    """For each call, that first one; or -1 if there is no chain."""


def wrapped(distances: Column, bits: int) -> Column:
    return sign_extend(distances, 32) if bits == 32 else distances


def find_routes(calls: FarCalls, hosts: Hosts, pools: Pools, layout: Layout, bits: int) -> Paths:
    output_of, outputs, residence = layout.plan.output_of, len(layout.plan), Residence(layout)

    @cache
    def candidates(grade: Grade, *, new: bool) -> Column:
        usable = hosts.of_grade(grade)
        existing = np.flatnonzero(usable & pools.exists)
        return join([existing, _thinned(np.flatnonzero(usable), pools.first, output_of)]) if new else existing

    def choices(output: int, target_output: int) -> Iterator[tuple[Column, int]]:
        """Hosts and a margin, the best first. The two ends' own sections are sure to be in memory."""
        own = mask_of(outputs + 1, [output, target_output])[:-1]
        present = own | residence.beside(output)
        harmless = product((own, present), (Grade.BEST, Grade.HARMLESS))
        for allowed, grade in (*harmless, (own, Grade.PERMITTED), (present, Grade.PERMITTED)):
            for new in (False, True):
                found = candidates(grade, new=new)
                yield from ((found[allowed[output_of[found]]], margin) for margin in (_MARGIN, 0))

    def route_alike(pending: Column) -> list[Hops]:
        """For calls between the same two output sections, in one direction. It fills in their leaders."""
        sample, routes = take(calls, pending[:1]), []
        for usable, margin in choices(int(sample.output[0]), int(sample.target_output[0])):
            if len(usable):
                starts, distances = calls.address.take(pending), calls.distance.take(pending)
                hops, found = _route(starts, distances, usable, pools, margin, bits)
                routes.append(hops._replace(call=pending[hops.call]))
                leader[pending] = np.append(pending, -1).take(found)
                if not len(pending := pending[found < 0]):
                    break
        return routes

    leader = np.full(len(calls.row), -1)
    kinds = (calls.output * (outputs + 1) + calls.target_output + 1) * 2 + (calls.distance > 0)
    order = np.argsort(kinds, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(kinds.take(order))) + 1) if len(order) else []
    return Paths(join_tables(Hops, [NO_HOPS, *chain(*map_on_all_cores(route_alike, groups))]), leader)


def _thinned(hosts: Column, addresses: Column, output_of: Column) -> Column:
    """Whatever hop two hosts allow, the facing ends of their stretches allow too."""
    hosts = hosts[np.lexsort((addresses[hosts], output_of[hosts]))]
    stretch, output = addresses[hosts] >> _STRETCH_BITS, output_of[hosts]
    is_edge = np.ones(len(hosts) + 1, bool)
    is_edge[1:-1] = (np.diff(stretch) != 0) | (np.diff(output) != 0)
    return hosts[is_edge[:-1] | is_edge[1:]]


def _route(starts: Column, distances: Column, hosts: Column, pools: Pools, margin: int, bits: int) -> Paths:
    """The calls all go one way. Places are measured from one of them, and rise towards the callers."""
    sign, reach = (-1, REACH.high - margin) if distances[0] > 0 else (1, -REACH.low - margin)
    callers, firsts, lasts = (
        sign * wrapped(addresses - starts[0], bits)
        for addresses in (starts, pools.first[hosts], pools.last[hosts])
    )
    lows, highs = np.minimum(firsts, lasts), np.maximum(firsts, lasts)
    order = np.argsort(highs, kind="stable")
    hosts, lows, highs = hosts[order], lows[order], highs[order]

    # There is one chain for each target. `stops` has the host of each, for one level after another.
    targets = callers + sign * distances
    first_calls, chain_of = number_distinct(targets)
    pending, reached, stops = np.arange(len(callers)), targets[first_calls], list[Column]()
    hops, leader = [NO_HOPS], np.full(len(callers), -1)
    while len(pending):
        farthest = np.searchsorted(highs, reached + reach, "right") - 1
        gains, reached = (farthest >= 0) & (lows[farthest] > reached), lows[farthest]
        stops.append(hosts[farthest])
        pending = pending.compress(gains.take(chain_of.take(pending)))
        is_near = callers.take(pending) - reached.take(chain_of.take(pending)) <= reach
        joining, pending = pending.compress(is_near), pending.compress(~is_near)
        first, joined = np.full(len(reached), len(callers)), chain_of.take(joining)
        np.minimum.at(first, joined, joining)
        leader[joining], used = first.take(joined), np.flatnonzero(first < len(callers))
        hops += [Hops(first[used], np.full(len(used), level), at[used]) for level, at in enumerate(stops)]
    return Paths(join_tables(Hops, hops), leader)


class Chains(NamedTuple):
    """One row for each island."""

    host: Column
    rank: Column
    """Among the islands of its pool."""
    call: Column
    """One of the calls that pass through it."""
    next: Column
    """The island that it jumps to, or -1 for the call's target."""


def share_islands(calls: FarCalls, paths: Paths, pools: Pools, bits: int) -> tuple[Chains, Column]:
    """A pool has one island for each address that it leads to. Also gives each call's island, or -1."""
    levels, count, used = [Chains(*[NO_ROWS] * 4)], 0, np.zeros(len(pools.first), np.int64)
    island_of, destination = np.full(len(calls.row), -1), calls.address + calls.distance
    hops, leader = paths
    for level in range(int(hops.level.max(initial=-1)) + 1):
        call, _, host = take(hops, hops.level == level)
        firsts, numbers = number_distinct((host << 32) + wrapped(destination[call] - pools.first[host], bits))
        homes = host[firsts]
        added = np.bincount(homes, minlength=len(used))
        rank = used[homes] + np.arange(len(homes)) - starts_of(added)[homes]
        levels.append(Chains(homes, rank, call[firsts], island_of[call[firsts]]))
        island_of[call], destination[call] = count + numbers, (pools.first[homes] + 4 * rank)[numbers]
        used += added
        count += len(homes)
    return join_tables(Chains, levels), np.append(island_of, -1)[leader]
