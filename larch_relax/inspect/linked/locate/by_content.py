"""Finding a section that has no symbol and that nothing refers to, by a word that it must hold."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.liveness import ARRAY_TYPES
from larch_relax.inspect.linked.locate.walk import Anchor, Walk, Walker
from larch_relax.inspect.linked.targets import Targets
from larch_relax.relax.patching import read_words

MAX_PLACES = 64
_MOST_CHANGE = 0.01


def choose_probes(
    walker: Walker, targets: Targets, is_wanted: Mask, live: Mask
) -> dict[int, tuple[int, int]]:
    """For each section, a position and the word that must be there.

    The best is a pointer to code. Debug information that has none is known by the length at its start.
    """
    objects, relocations, size = walker.objects, walker.objects.relocations, walker.image.word_size
    sections = objects.sections
    non_alloc = np.flatnonzero(
        is_wanted & objects.has_bytes & ~sections.flagged(elf.SHF_ALLOC) & (sections.size >= size)
    )
    starts = objects.bases[non_alloc]
    is_fixed = read_words(~walker.mask, starts, size) == 0
    heads = np.array((non_alloc, starts, read_words(objects.data, starts, size)))[:, is_fixed]

    pointer = r.ABS_64 if size == 8 else r.ABS_32
    rows = np.flatnonzero(is_wanted[relocations.section] & (relocations.type == pointer.number))
    symbol = relocations.symbol[rows]
    is_live_code = live & sections.flagged(elf.SHF_EXECINSTR)
    rows = rows[is_live_code[np.maximum(objects.symbols.section[symbol], 0)] & targets.is_local[symbol]]
    known, addresses = targets.addresses(rows)
    pointers = np.array((relocations.section[rows], relocations.position[rows], addresses))[:, known]
    return {section: (position, word) for section, position, word in np.hstack((heads, pointers)).T.tolist()}


def search(walker: Walker, words: dict[int, tuple[int, int]]) -> Iterator[tuple[int, Walk | None]]:
    """Gives each section that fits one place, and None for one whose word is nowhere at all."""
    objects, image = walker.objects, walker.image
    probes = defaultdict(list)
    for section, (position, address) in words.items():
        kind = int(objects.sections.type[section])
        output = image.file.find_section(kind) if kind in ARRAY_TYPES else 0
        output = output or image.section_named(objects.section_names[section])
        if image.is_stored[output]:
            probes[output].append((section, position, address))
    for output, wanted in probes.items():
        places = _places_of(image, output, np.array([address for _, _, address in wanted], np.int64))
        for section, position, address in wanted:
            if address not in places:
                yield section, None
            elif walk := _only_fit(walker, section, [Anchor(position, at, output) for at in places[address]]):
                yield section, walk


def _only_fit(walker: Walker, section: int, anchors: list[Anchor]) -> Walk | None:
    if len(anchors) > MAX_PLACES:
        return None
    walks = [walker.walk(section, anchor) for anchor in anchors]
    least = walker.objects.sections.size[section] * (1 - _MOST_CHANGE)
    fits = [walk for walk in walks if not walk.mismatches] or [
        walk for walk in walks if walk.matched >= least
    ]
    return fits[0] if len(fits) == 1 else None


def _places_of(image: Image, output: int, values: Column) -> dict[int, list[int]]:
    """Where each value is in that section, at any alignment."""
    start, count = int(image.starts[output]), max(int(image.sizes[output]) - image.word_size + 1, 0)
    halves, words = (
        np.ndarray((count,), kind, image.data, start, (1,))
        for kind in ("<u2", "<i8" if image.word_size == 8 else "<u4")
    )
    is_wanted = np.zeros(1 << 16, bool)
    is_wanted[values & 0xFFFF] = True
    offsets = np.flatnonzero(is_wanted[halves])
    offsets = offsets[np.isin(words[offsets], values)]
    places = defaultdict(list)
    for value, address in rows_of(words[offsets], (offsets + image.addresses[output])):
        places[value].append(address)
    return places
