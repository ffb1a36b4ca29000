"""Making room for islands while relaxation settles.

Every layout that the solver asks for is routed afresh, and laid out again if a pool is too small. So the one
that the solver ends on is right for both. Pools only grow, by more each time, which ends that quickly.
"""

from functools import cached_property

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Lists,
    Mask,
    join,
    join_tables,
    mask_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.islands.hosts import Grade, Hosts
from larch_relax.linker.islands.routing import (
    REACH,
    Chains,
    FarCalls,
    Pools,
    find_routes,
    share_islands,
    wrapped,
)
from larch_relax.linker.layout.addresses import Layout, Layouter
from larch_relax.linker.layout.checks import check_layout
from larch_relax.linker.layout.packing import Packer, SectionSizes
from larch_relax.linker.parallel import map_on_all_cores, row_batches
from larch_relax.linker.relaxation import Relaxed, relax_and_lay_out
from larch_relax.linker.relocs import FinalRelocs, LiveRelocs
from larch_relax.linker.section_ids import NewSection
from larch_relax.linker.synthetic.islands import Islands, pool_section
from larch_relax.relax.code import Code
from larch_relax.tuples import NamedTuple

MAX_ROUNDS = 16
"""Of growth, for one choice of deleted instructions."""
_MAX_MOVES = 4
"""How often pools are moved out of places that have no room for them."""
_FREE_RETRIES = 3
_KEPT_ALIGNMENT = 64
"""A pool's size is a multiple of its output section's alignment, up to this, so the code behind it keeps its
padding."""
_POOL = NewSection(b".islands", flags=elf.SHF_ALLOC | elf.SHF_EXECINSTR, align=4)


def relax_with_islands(
    sections: InputSections,
    live: LiveRelocs,
    exported: Mask,
    code: Code,
    may_delete: Mask,
    relocs: FinalRelocs,
    layouter: Layouter,
) -> Relaxed:
    """As `relax_and_lay_out`. Only what was a `b` or `bl` in its object takes an island."""
    bits, is_branch = sections.layouts.bits, op.B.matches(code.word) | op.BL.matches(code.word)
    planner = _Planner(sections, live, exported, relocs, is_branch & (code.type == r.B26.number), layouter)

    def settle() -> Relaxed:
        # The solver starts with nothing deleted and seldom ends there, so routing that is mostly in vain.
        relaxed = relax_and_lay_out(bits, code, may_delete, relocs, planner.lay_out_if_relaxed)
        if not len(planner.deleted):
            relaxed = relax_and_lay_out(bits, code, may_delete, relocs, planner.lay_out)
        if not len(planner.pool_hosts):
            return relaxed
        if not len(planner.routes.calls.row):
            # Only a layout along the way needed them.
            return relax_and_lay_out(bits, code, may_delete, relocs, layouter.lay_out)
        islands = planner.islands()
        return relaxed._replace(relocs=FinalRelocs(islands.reroute(relaxed.relocs)), islands=islands)

    first = latest = settle()
    for _ in range(_MAX_MOVES):
        if not latest.islands or not len(cramped := planner.cramped_sections(latest.layout)):
            break
        planner.hosts.rule_out(cramped)
        planner.remove_pools()
        latest = settle()
    # If there is no other place, the first one's error says how much room is missing.
    return latest if planner.has_routed_all else first


class _Routes(NamedTuple):
    calls: FarCalls
    chains: Chains
    island_of: Column


_NO_ROUTES = _Routes(FarCalls(*[NO_ROWS] * 5), Chains(*[NO_ROWS] * 4), NO_ROWS)


class _Planner:
    """Gives the solver layouts with pools in them. `plain` lays out the same link with none."""

    def __init__(
        self,
        sections: InputSections,
        live: LiveRelocs,
        exported: Mask,
        relocs: FinalRelocs,
        is_branch: Mask,
        plain: Layouter,
    ) -> None:
        """`is_branch` is for the rows on instructions."""
        self.sections, self.live, self.exported, self.plain = sections, live, exported, plain
        self.relocs, self.is_branch = take(relocs, slice(len(is_branch))), is_branch
        self.bits = sections.layouts.bits
        self.deleted = NO_ROWS
        """In the latest layout."""
        self.remove_pools()

    def remove_pools(self) -> None:
        self.layouter = self.plain
        self.pool_hosts, self.routes = NO_ROWS, _NO_ROUTES
        """The pool of `pool_hosts[n]` has the section id `len(sections) + n`."""
        self.capacity = np.zeros(len(self.sections), np.int64)
        """By host, in islands."""

    @cached_property
    def hosts(self) -> Hosts:
        return Hosts(self.sections, self.live, self.exported, self.plain)

    def lay_out_if_relaxed(self, deleted: Column) -> Layout:
        """Routes no call while nothing is deleted."""
        self.deleted = deleted
        return (self.lay_out if len(deleted) else self.layouter.lay_out)(deleted)

    def lay_out(self, deleted: Column) -> Layout:
        self.deleted, layout = deleted, self.layouter.lay_out(deleted)
        for round_number in range(MAX_ROUNDS):
            calls = self._far_calls(layout)
            if not len(calls.row) or (not len(self.pool_hosts) and self._is_relaxed_apart(calls, layout)):
                self.routes = _NO_ROUTES
                return layout
            self.routes = self._route(calls, layout)
            needed = np.bincount(self.routes.chains.host, minlength=len(self.capacity))
            if (needed <= self.capacity).all():
                return layout
            self._grow(needed, spare=needed // 8 + (1 << round_number >> 2))
            layout = self.layouter.lay_out(deleted)
        self.routes = _NO_ROUTES
        return layout

    def cramped_sections(self, layout: Layout) -> Column:
        """Those of each rule whose pools break the layout, as by overflowing a region of memory."""

        def errors(layout: Layout) -> int:
            return len(check_layout(self.plain.options, self.sections, layout, self.plain.packer.aligns))

        if not len(self.pool_hosts) or not errors(layout):
            return NO_ROWS
        without_pools, cramped = errors(self.plain.lay_out(self.deleted)), []
        for run in self.plain.plan.runs:
            if (own := np.isin(self.pool_hosts, run)).any():
                alone = _with_pools(self.plain, self.pool_hosts[own], self._sizes[own])
                cramped += [run] if errors(alone.lay_out(self.deleted)) > without_pools else []
        return join(cramped)

    @property
    def has_routed_all(self) -> bool:
        return bool((self.routes.island_of >= 0).all())

    def _far_calls(self, layout: Layout) -> FarCalls:
        addresses, output_of = layout.addresses, layout.plan.output_of
        every = np.arange(len(addresses.start))
        starts, is_merged = addresses.of(every, np.zeros_like(every)), addresses.merged.base >= 0
        # Deletions within the two sections move the ends in opposite ways.
        error = int((addresses.contents.size - addresses.size).max(initial=0))

        def search(rows: slice) -> FarCalls:
            # Going by the starts of sections is much quicker, and rules out most branches.
            batch = take(self.relocs, rows)
            roughly = starts.take(batch.target) - starts.take(batch.section)
            roughly += batch.value + batch.addend - batch.offset
            is_near = (roughly > REACH.low + error) & (roughly < REACH.high - error)
            suspects = np.flatnonzero(self.is_branch[rows] & (~is_near | is_merged.take(batch.target)))
            section, target = batch.section.take(suspects), batch.target.take(suspects)
            places = addresses.of(section, batch.offset.take(suspects))
            ends = addresses.of(target, batch.value.take(suspects)) + batch.addend.take(suspects)
            distances = wrapped(ends - places, self.bits)
            calls = FarCalls(rows.start + suspects, places, distances, output_of[section], output_of[target])
            return take(calls, ~REACH.holds(distances) & ((distances | places) & 3 == 0))

        return join_tables(FarCalls, map_on_all_cores(search, row_batches(len(self.is_branch))))

    def _is_relaxed_apart(self, calls: FarCalls, layout: Layout) -> bool:
        """Whether only deletions put these calls out of reach. Then the link retreats instead."""
        excess = int(np.abs(calls.distance).max()) - REACH.high
        return excess <= layout.addresses.cuts.removed[-1] + 4 and self._reaches_unrelaxed

    @cached_property
    def _reaches_unrelaxed(self) -> bool:
        return not len(self._far_calls(self.plain.lay_out(NO_ROWS)).row)

    def _route(self, calls: FarCalls, layout: Layout) -> _Routes:
        count, addresses = len(self.sections), layout.addresses
        first = ((addresses.start + addresses.size)[:count] + 3) & ~3
        first[self.pool_hosts] = addresses.start[count:]
        # SUBALIGN overrides a pool's own alignment.
        self.hosts.rule_out(np.flatnonzero(first & 3))
        first += 4 * self.hosts.needs_guard
        pools = Pools(first, first + 4 * np.maximum(self.capacity - 1, 0), self.capacity > 0)
        retries = 0
        while True:
            paths = find_routes(calls, self.hosts, pools, layout, self.bits)
            if self.hosts.confirm(np.flatnonzero(mask_of(count, paths.hops.host))):
                return _Routes(calls, *share_islands(calls, paths, pools, self.bits))
            if (retries := retries + 1) == _FREE_RETRIES:
                self.hosts.confirm(np.flatnonzero(self.hosts.of_grade(Grade.PERMITTED)))

    def _grow(self, needed: Column, spare: Column) -> None:
        plan, short = self.plain.plan, np.flatnonzero(needed > self.capacity)
        self.pool_hosts = join([self.pool_hosts, short[self.capacity[short] == 0]])
        aligns = plan.align[plan.output_of[short]]
        step, guards = np.clip(aligns, 4, _KEPT_ALIGNMENT) // 4, self.hosts.needs_guard[short]
        self.capacity[short] = ((needed + spare)[short] + guards + step - 1) // step * step - guards
        self.layouter = _with_pools(self.plain, self.pool_hosts, self._sizes)

    @property
    def _sizes(self) -> Column:
        sizes: Column = 4 * (self.capacity + self.hosts.needs_guard)[self.pool_hosts]
        return sizes

    def islands(self) -> Islands:
        (calls, chains, island_of), count = self.routes, len(self.sections)
        pool_of = np.zeros(count, np.int64)
        pool_of[self.pool_hosts] = count + np.arange(len(self.pool_hosts))
        section, offset = pool_of[chains.host], 4 * (chains.rank + self.hosts.needs_guard[chains.host])
        routed, sizes = island_of >= 0, self._sizes.tolist()
        islands = Islands(
            sections=self.sections.appended([_POOL], np.zeros_like(self._sizes), size=self._sizes),
            pools={},
            section=section,
            offset=offset,
            row=calls.row[chains.call],
            next=chains.next,
            call_rows=calls.row[routed],
            call_islands=island_of[routed],
        )
        jumps = islands.jumps(take(self.relocs, islands.row))
        pools = {
            pool: pool_section(pool, size, take(jumps, section == pool), is_guarded, self.bits)
            for pool, (size, is_guarded) in enumerate(
                zip(sizes, self.hosts.needs_guard[self.pool_hosts].tolist(), strict=True), count
            )
        }
        return islands._replace(pools=pools)


def _with_pools(plain: Layouter, hosts: Column, pool_sizes: Column) -> Layouter:
    """The same link with one more section behind each host."""
    plan, packer, count = plain.plan, plain.packer, len(plain.plan.output_of)
    ids, zeros = count + np.arange(len(hosts)), np.zeros_like(hosts)
    pool_of = np.zeros(count, np.int64)
    pool_of[hosts] = ids

    members = plan.runs.items
    at = np.flatnonzero(pool_of[members])
    counts = plan.runs.counts + np.bincount(plan.runs.owners[at], minlength=len(plan.runs))
    runs = Lists(np.insert(members, at + 1, pool_of[members[at]]), counts)
    plan = plan.with_runs(runs, join([plan.output_of, plan.output_of[hosts]]))
    sizes, contents, merged = packer.sizes, packer.contents, packer.merged
    sizes = SectionSizes(*map(join, zip(sizes, (pool_sizes, zeros + _POOL.align, zeros), strict=True)))
    contents = contents._replace(start=join([contents.start, zeros]), size=join([contents.size, zeros]))
    merged = merged._replace(
        leader=join([merged.leader, ids]),
        base=join([merged.base, zeros - 1]),
        size=join([merged.size, zeros]),
    )
    packer = Packer(runs, sizes, contents, merged, packer.aligns, packer.dropped)
    layouter = Layouter(plain.options, plain.script, plain.symbols, plain.leaves, plan, packer)
    layouter.estimates = plain.estimates
    return layouter
