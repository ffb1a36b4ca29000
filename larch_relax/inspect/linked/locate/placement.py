"""Finding where the sections of the objects went: by symbols, then by references, then by contents."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from larch_relax.columns import (
    Column,
    Mask,
    any_in_group,
    is_any,
    mask_of,
    row_count,
    rows_of,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.by_content import choose_probes, search
from larch_relax.inspect.linked.locate.by_symbol import MAX_TRIES, Hit, Rank, find_by_symbols
from larch_relax.inspect.linked.locate.eh_frame import EhFrames
from larch_relax.inspect.linked.locate.liveness import ARRAY_TYPES, live_sections, reference_graph
from larch_relax.inspect.linked.locate.prevailing import prevailing_sections
from larch_relax.inspect.linked.locate.walk import Anchor, Mismatch, Walk, Walker
from larch_relax.inspect.linked.locations import Locations, Span
from larch_relax.inspect.linked.references import Decoder
from larch_relax.inspect.linked.results import Verdict
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN, Kind

_ENOUGH_LEADS = 64


@dataclass
class Placement:
    live: Mask
    """The sections that are known to be in the link."""
    walks: dict[int, Walk] = field(default_factory=dict)
    frame_spans: dict[int, Span] = field(default_factory=dict)
    """By the position at which each starts."""
    frame_faults: list[tuple[int, Mismatch]] = field(default_factory=list)
    """With the section of the function."""
    overridden: dict[int, Verdict] = field(default_factory=dict)
    """Sections whose symbols lead to another file's definition."""
    unconfirmed: set[int] = field(default_factory=set)
    """SHT_NOBITS sections whose address comes from a single reference, which so cannot be checked."""
    lost_init_arrays: list[int] = field(default_factory=list)
    """Sections such as `.init_array` whose entries are missing from the image."""

    def spans(self) -> Iterable[Span]:
        yield from self.frame_spans.values()
        for walk in self.walks.values():
            yield from walk.spans


def place_sections(
    walker: Walker, targets: Targets, frames: EhFrames, decoder: Decoder, contested: Mask
) -> Placement:
    objects, symbol_map = walker.objects, targets.symbol_map
    has_room = objects.has_bytes | (objects.sections.type == elf.SHT_NOBITS)
    placeable = has_room & ~objects.merged & ~frames.is_unwind & ~objects.sections.flagged(elf.SHF_EXCLUDE)
    is_local = targets.is_local
    graph = reference_graph(objects, frames.owners, is_local)
    hits = find_by_symbols(walker, symbol_map, placeable)
    prevailing = prevailing_sections(walker, symbol_map, hits)
    plausible = {section: hit.walk for section, hit in hits.items()}

    def live_given(walks: dict[int, Walk]) -> Mask:
        locations = Locations(walker.image, (span for walk in walks.values() for span in walk.spans))
        return live_sections(objects, prevailing, graph, frames.in_input_order(walks, locations), contested)

    placement = Placement(live_given(plausible))
    placer = _Placer(walker, frames, decoder, is_local, placeable, placement)

    def is_sound(section: int, hit: Hit) -> bool:
        # A weak symbol may have been overridden, and a local may be another file's of the same name.
        # Such sections wait for a reference to lead to them.
        if hit.rank <= Rank.HIDDEN or objects.groups[section]:
            return True
        # Code that fits tells more than data, which is often all zeros.
        is_code = objects.sections.flags[section] & elf.SHF_EXECINSTR
        return hit.rank <= (Rank.UNSCOPED if is_code else Rank.LOCAL) and not hit.walk.mismatches

    def live_hits() -> dict[int, Hit]:
        return {section: hit for section, hit in hits.items() if placement.live[section]}

    placer.add({section: hit.walk for section, hit in live_hits().items() if is_sound(section, hit)})
    placement.live |= live_given(plausible | placement.walks)
    # Live sections go first, so that a reference from a discarded copy cannot misplace them.
    placer.add_prevailing(live_hits(), taken=set())
    placer.add_prevailing(hits, taken={hit.symbol for hit in live_hits().values()})
    is_needed = mask_of(row_count(objects.sections), [other for others in graph.values() for other in others])
    placer.add_by_contents(targets, ~is_needed)
    return placement


class _Placer:
    def __init__(
        self,
        walker: Walker,
        frames: EhFrames,
        decoder: Decoder,
        is_local: Mask,
        placeable: Mask,
        placement: Placement,
    ) -> None:
        self.walker = walker
        self.objects = walker.objects
        self.image = walker.image
        self.frames = frames
        self.decoder = decoder
        self.is_local = is_local
        self.unplaced = placeable.copy()
        self.placement = placement

    def add(self, walks: dict[int, Walk]) -> None:
        """Also adds every section that these refer to, directly or not."""
        while walks:
            sections = list(walks)
            self.placement.walks |= walks
            self.unplaced[sections] = False
            spans = [span for walk in walks.values() for span in walk.spans]
            spans += self._add_frames(sections, Locations(self.image, spans))
            leads = self._leads(sections, Locations(self.image, spans))
            walks = {section: self._follow(section, anchors) for section, anchors in leads.items()}

    def add_prevailing(self, hits: dict[int, Hit], taken: set[int]) -> None:
        """Of the sections that claim one symbol of the image, adds the first that fits."""
        walks = {}
        for section, hit in sorted(hits.items(), key=lambda item: bool(item[1].walk.mismatches)):
            if not self.unplaced[section]:
                continue
            if self.placement.live[section] or not (hit.symbol in taken or hit.walk.mismatches):
                walks[section] = hit.walk
                taken.add(hit.symbol)
            else:
                verdict = Verdict.OTHER_COPY if hit.symbol in taken else Verdict.DIFFERS
                self.placement.overridden[section] = verdict
        self.add(walks)

    def add_by_contents(self, targets: Targets, is_unreferenced: Mask) -> None:
        objects, placement = self.objects, self.placement
        files = objects.file_of_section
        is_wanted = self.unplaced & is_unreferenced & any_in_group(files, placement.live)
        targets = targets.at(Locations(self.image, placement.spans()))
        found = dict(search(self.walker, choose_probes(self.walker, targets, is_wanted, placement.live)))
        is_kept = is_any(objects.sections.type, *ARRAY_TYPES) & placement.live
        placement.lost_init_arrays += [
            section for section, walk in found.items() if not walk and is_kept[section]
        ]
        self.add({section: walk for section, walk in found.items() if walk})

    def _add_frames(self, sections: list[int], locations: Locations) -> list[Span]:
        spans = []
        for section, outcome in self.frames.find(sections, locations):
            if isinstance(outcome, Mismatch):
                self.placement.frame_faults.append((section, outcome))
            else:
                spans += [self.placement.frame_spans.setdefault(span.start, span) for span in outcome]
        return spans

    def _leads(self, sections: list[int], locations: Locations) -> dict[int, list[Anchor]]:
        """Where the references of these sections say that unplaced sections are."""
        objects, image, live = self.objects, self.image, self.placement.live
        references = self.decoder.owned_by(np.array(sections, np.int64))
        symbol = objects.relocations.symbol[references.row]
        target, flags = objects.symbols.section[symbol] * self.is_local[symbol], objects.sections.flags
        is_lead = self.unplaced[target] & ((flags[target] ^ flags[references.owner]) & elf.SHF_ALLOC == 0)
        is_lead &= live[references.owner] | ~live[target]
        rows = _thin_out(np.flatnonzero(is_lead), target, flags & elf.SHF_ALLOC == 0)
        references, target = take(references, rows), target[rows]
        reached = self.decoder.decode(references, locations)
        position, beyond = objects.target_places(references.row)
        address = image.wrap(reached.number - beyond)
        is_ifunc = objects.symbols.type[symbol[rows]] == elf.STT_GNU_IFUNC
        usable = np.where(is_ifunc, reached.kind == Kind.RESOLVED, is_any(reached.kind, *PLAIN))
        # A label at the end of a section is at the start of the next.
        offset = position - objects.bases[target]
        is_end = (offset > 0) & (offset == objects.sections.size[target])
        output = image.sections.containing(address - is_end, flags[target] & elf.SHF_TLS > 0)
        leads = defaultdict(list)
        for section, *anchor in rows_of(target, position, address, output, where=usable):
            if not flags[section] & elf.SHF_ALLOC:
                anchor[2] = image.section_named(objects.section_names[section])
            if anchor[2]:
                leads[section].append(Anchor(*anchor))
        return leads

    def _follow(self, section: int, anchors: list[Anchor]) -> Walk:
        """Tries first the place that most references agree on."""
        votes = Counter(anchor.address - anchor.position for anchor in anchors)
        anchors = sorted(set(anchors))
        tries = {anchor.address - anchor.position: anchor for anchor in reversed(anchors)}
        walks = []
        for shift, count in votes.most_common(MAX_TRIES):
            walks.append(self.walker.walk(section, tries[shift], anchors))
            if not walks[-1].mismatches:
                if count == 1 and not self.objects.has_bytes[section]:
                    self.placement.unconfirmed.add(section)
                return walks[-1]
        return max(walks, key=lambda walk: walk.matched)


def _thin_out(rows: Column, target: Column, is_rigid: Mask) -> Column:
    """Debug sections refer to each other thousands of times, and an even sample places them as well."""
    counts = np.bincount(target[rows], minlength=len(is_rigid))
    stride = np.where(is_rigid, counts // _ENOUGH_LEADS + 1, 1)
    if stride.max() == 1:
        return rows
    rows = rows[np.argsort(target[rows], kind="stable")]
    rank = np.arange(len(rows)) - starts_of(counts)[target[rows]]
    return np.sort(rows[rank % stride[target[rows]] == 0])
