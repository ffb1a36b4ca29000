"""Finding where the sections of the objects went: by symbols, then by references, then by contents."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from larch_relax.columns import Mask, is_any, mask_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import each_row
from larch_relax.inspect.linked.anchors import MAX_TRIES, Find, Strength, find_by_symbols
from larch_relax.inspect.linked.certainty import certain_sections
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.matching import Matches
from larch_relax.inspect.linked.references import Decoder
from larch_relax.inspect.linked.results import Verdict
from larch_relax.inspect.linked.search import choose_probes, search
from larch_relax.inspect.linked.targets import Targets, own_symbols
from larch_relax.inspect.linked.trust import ARRAY_TYPES, find_needs, trusted_sections
from larch_relax.inspect.linked.unwind import Frames
from larch_relax.inspect.linked.values import PLAIN, Kind
from larch_relax.inspect.linked.walk import Anchor, Mismatch, Span, Walk, Walker


@dataclass
class Placement:
    trusted: Mask
    walks: dict[int, Walk] = field(default_factory=dict)
    frame_spans: dict[int, Span] = field(default_factory=dict)
    """By the position at which each starts."""
    frame_faults: list[tuple[int, Mismatch]] = field(default_factory=list)
    """With the section of the function."""
    outvoted: dict[int, Verdict] = field(default_factory=dict)
    """Sections whose symbols lead to another file's definition."""
    by_hearsay: set[int] = field(default_factory=set)
    """Sections with no bytes to compare, that a single reference led to."""
    lost_pointers: list[int] = field(default_factory=list)
    """Arrays of constructors or destructors that are nowhere."""

    def spans(self) -> Iterable[Span]:
        yield from self.frame_spans.values()
        for walk in self.walks.values():
            yield from walk.spans


def place_sections(walker: Walker, matches: Matches, frames: Frames, decoder: Decoder) -> Placement:
    objects = walker.objects
    has_room = objects.has_bytes | (objects.sections.type == elf.SHT_NOBITS)
    placeable = has_room & ~objects.merged & ~frames.is_unwind
    own = own_symbols(objects, matches)
    needs = find_needs(objects, frames.owners, own)
    finds = find_by_symbols(walker, matches, placeable)
    certain = certain_sections(walker, matches, finds)
    plausible = {section: find.walk for section, find in finds.items()}

    def trusted_given(walks: dict[int, Walk]) -> Mask:
        locations = Locations(walker.image, (span for walk in walks.values() for span in walk.spans))
        return trusted_sections(objects, certain, needs, frames.in_input_order(walks, locations))

    placement = Placement(trusted_given(plausible))
    placer = _Placer(walker, frames, decoder, own, placeable, placement)

    def is_sound(section: int, find: Find) -> bool:
        # Only a reference can say where a section is whose weak symbols lost, or whose local ones misled.
        if find.strength <= Strength.HIDDEN or objects.groups[section]:
            return True
        return find.strength is Strength.LOCAL and not find.walk.mismatches

    def trusted_finds() -> dict[int, Find]:
        return {section: find for section, find in finds.items() if placement.trusted[section]}

    placer.add({section: find.walk for section, find in trusted_finds().items() if is_sound(section, find)})
    placement.trusted |= trusted_given(plausible | placement.walks)
    # What is trusted goes first, so that a doubtful section cannot mislead the search for a sure one.
    placer.add_winners(trusted_finds(), taken=set())
    placer.add_winners(finds, taken={find.symbol for find in trusted_finds().values()})
    is_needed = mask_of(len(objects.sections), [other for others in needs.values() for other in others])
    placer.add_by_contents(matches, ~is_needed)
    return placement


class _Placer:
    def __init__(
        self,
        walker: Walker,
        frames: Frames,
        decoder: Decoder,
        own: Mask,
        placeable: Mask,
        placement: Placement,
    ) -> None:
        self.walker = walker
        self.objects = walker.objects
        self.image = walker.image
        self.frames = frames
        self.decoder = decoder
        self.own = own
        self.unplaced = placeable.copy()
        self.placement = placement

    def add(self, walks: dict[int, Walk]) -> None:
        """Also adds all that these sections lead to."""
        while walks:
            sections = list(walks)
            self.placement.walks |= walks
            self.unplaced[sections] = False
            spans = [span for walk in walks.values() for span in walk.spans]
            spans += self._add_frames(sections, Locations(self.image, spans))
            leads = self._leads(sections, Locations(self.image, spans))
            walks = {section: self._follow(section, anchors) for section, anchors in leads.items()}

    def add_winners(self, finds: dict[int, Find], taken: set[int]) -> None:
        """Of the sections that claim one symbol of the image, adds the first that fits."""
        walks = {}
        for section, find in sorted(finds.items(), key=lambda item: bool(item[1].walk.mismatches)):
            if not self.unplaced[section]:
                continue
            if self.placement.trusted[section] or not (find.symbol in taken or find.walk.mismatches):
                walks[section] = find.walk
                taken.add(find.symbol)
            else:
                verdict = Verdict.OTHER_COPY if find.symbol in taken else Verdict.DIFFERS
                self.placement.outvoted[section] = verdict
        self.add(walks)

    def add_by_contents(self, matches: Matches, is_unreferenced: Mask) -> None:
        objects, placement = self.objects, self.placement
        files = objects.file_of_section
        is_wanted = self.unplaced & is_unreferenced & np.isin(files, files[placement.trusted])
        locations = Locations(self.image, placement.spans())
        targets = Targets(objects, self.image, matches, locations, self.decoder.sites)
        found = dict(search(self.walker, choose_probes(self.walker, targets, is_wanted, placement.trusted)))
        is_kept = is_any(objects.sections.type, *ARRAY_TYPES) & placement.trusted
        placement.lost_pointers += [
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
        objects, image, trusted = self.objects, self.image, self.placement.trusted
        references = self.decoder.owned_by(np.array(sections, np.int64))
        symbol = objects.relocations.symbol[references.row]
        target, flags = objects.symbols.section[symbol] * self.own[symbol], objects.sections.flags
        is_lead = self.unplaced[target] & ((flags[target] ^ flags[references.owner]) & elf.SHF_ALLOC == 0)
        is_lead &= trusted[references.owner] | ~trusted[target]
        references, target = references.take(is_lead), target[is_lead]
        reached = self.decoder.decode(references, locations)
        position, beyond = objects.target_places(references.row)
        address = image.wrap(reached.number - beyond)
        is_ifunc = objects.symbols.type[symbol[is_lead]] == elf.STT_GNU_IFUNC
        usable = np.where(is_ifunc, reached.kind == Kind.RESOLVED, is_any(reached.kind, *PLAIN))
        # A label at the end of a section is at the start of the next.
        offset = position - objects.bases[target]
        is_end = (offset > 0) & (offset == objects.sections.size[target])
        output = image.sections.containing(address - is_end, flags[target] & elf.SHF_TLS > 0)
        leads = defaultdict(list)
        for section, *anchor in each_row(target, position, address, output, where=usable):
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
                    self.placement.by_hearsay.add(section)
                return walks[-1]
        return max(walks, key=lambda walk: walk.matched)
