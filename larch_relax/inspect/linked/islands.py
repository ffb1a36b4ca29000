"""Branch islands: plain `b` instructions between the input sections, which carry a call beyond its reach."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Mask, find_sorted, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.disassembly import spell_word
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locations import Locations
from larch_relax.objects import decode
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects

MAX_HOPS = 256
_SUFFIX = b".island"
_REACH = 1 << 27


class Islands:
    """They are known by their symbols or, if those were stripped, by belonging to no input."""

    def __init__(self, image: Image) -> None:
        self.image = image

    @cached_property
    def _named(self) -> tuple[Column, Column]:
        """Addresses, sorted, and their sections."""
        symbols = self.image.symbols
        rows = np.flatnonzero((symbols.type == elf.STT_FUNC) & (symbols.size == 4) & (symbols.section > 0))
        rows = rows[np.array([name.endswith(_SUFFIX) for name in symbols.names(rows)], bool)]
        rows = rows[np.argsort(symbols.value[rows], kind="stable")]
        return symbols.value[rows], symbols.section[rows]

    @cached_property
    def _is_possible(self) -> bool:
        """Whether any two addresses that a call could name are out of each other's reach."""
        image = self.image
        loaded = image.sections.flagged(elf.SHF_ALLOC)
        ends = [image.addresses[loaded], (image.addresses + image.sizes)[loaded]]
        every = np.concatenate([*ends, image.symbols.value[image.symbols.section != 0]])
        return len(every) > 0 and int(every.max()) - int(every.min()) >= _REACH

    def follow(self, calls: Column, call_bytes: Column, reached: Column, locations: Locations) -> Column:
        """Where each call at those addresses, and indices in the image's data, arrives in the end."""
        if not self._is_possible:
            return reached
        image, final, rows = self.image, reached.copy(), np.arange(len(calls))
        loaded = np.flatnonzero(
            image.sections.flagged(elf.SHF_ALLOC) & image.sections.stored & (image.sizes > 0)
        )
        loaded = loaded[np.argsort(image.starts[loaded], kind="stable")]
        homes = loaded[np.searchsorted(image.starts[loaded], call_bytes, "right") - 1]
        for _ in range(MAX_HOPS):
            words = self._words(final[rows], homes[rows])
            jumps = np.flatnonzero(op.B.matches(words))
            jumps = jumps[self._are_islands(final[rows[jumps]], locations)]
            if not len(rows := rows[jumps]):
                break
            final[rows] = image.wrap(final[rows] + decode.branch_distance(words[jumps]))
        if len(self._named[0]):
            return final
        # Without symbols, a `b` may be a function that was not located. No near call has a use for islands.
        distance = sign_extend(final - calls, 32) if image.word_size == 4 else final - calls
        return np.where((distance < -_REACH) | (distance >= _REACH), final, reached)

    def _words(self, addresses: Column, homes: Column) -> Column:
        """0 where there is no code. Of overlays, the caller's own is the one in memory."""
        image, (named, named_sections) = self.image, self._named
        found = np.append(named_sections, 0)[find_sorted(named, addresses)]
        offsets = addresses - image.addresses[homes]
        is_home = (offsets >= 0) & (offsets < image.sizes[homes])
        section = np.select([is_home, found > 0], [homes, found], image.sections.containing(addresses))
        is_code = image.sections.flagged(elf.SHF_EXECINSTR) & image.sections.stored
        indices = (image.starts[section] + addresses - image.addresses[section]) * is_code[section]
        return np.where(is_code[section], image.words(indices), 0)

    def _are_islands(self, addresses: Column, locations: Locations) -> Mask:
        image = self.image
        if len(named := self._named[0]):
            return find_sorted(named, addresses) >= 0
        spans = np.flatnonzero(image.sections.flagged(elf.SHF_ALLOC)[locations.outputs])
        starts = np.sort(locations.addresses[spans])
        ends = np.sort((locations.addresses + locations.ends - locations.starts)[spans])
        is_input = np.searchsorted(starts, addresses, "right") > np.searchsorted(ends, addresses, "right")
        is_function = np.isin(addresses, image.symbols.value[image.symbols.type == elf.STT_FUNC])
        return ~is_input & ~is_function

    def findings(self, objects: Objects, locations: Locations, live: Mask) -> Iterator[Finding]:
        """Code that runs off the end of its section must not run into an island."""
        if not self._is_possible:
            return
        sections, (named, named_sections) = objects.sections, self._named
        ids = np.flatnonzero(live & objects.has_bytes & sections.flagged(elf.SHF_EXECINSTR))
        ids = ids[(sections.size[ids] > 0) & (sections.size[ids] % 4 == 0)]
        end = locations.of(objects.bases[ids] + sections.size[ids])
        island = find_sorted(named, end.address)
        homes = np.append(named_sections, 0)[island]
        is_next = end.byte == self.image.starts[homes] + end.address - self.image.addresses[homes]
        for section, address in rows_of(ids, end.address, where=end.known & (island >= 0) & is_next):
            base, size = int(objects.bases[section]), int(sections.size[section])
            words = objects.data[base : base + size].view("<u4")
            last = int(words[len(words) - 1 - (words != NOP)[::-1].argmax()])
            if objects.section_names[section] in (b".init", b".fini") or _runs_on(last):
                message = "the code runs on into a branch island here"
                yield objects.finding("misplaced-island", section, size, message).at(address)


def _runs_on(word: int) -> bool:
    """NOPs alone may be unreachable filler, and what does not decode is data."""
    leaves = op.B.matches(word) or (op.JIRL.matches(word) and op.rd(word) == op.ZERO)
    return not (leaves or word in (0, NOP) or spell_word(word).lstrip("`").startswith((".", "ertn")))
