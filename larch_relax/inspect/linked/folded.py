"""Recognising code that identical code folding may have replaced with another copy."""

import numpy as np

from larch_relax.columns import Mask, find_sorted, mask_of, row_count
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.targets import Targets


def maybe_folded(targets: Targets) -> Mask:
    """The code sections with a symbol whose address the image gives to several names."""
    objects, symbols, linked = targets.objects, targets.objects.symbols, targets.symbol_map
    addresses = np.sort(linked.addresses[linked.symbols.section > 0])
    shared = addresses[1:][addresses[1:] == addresses[:-1]]
    rows = np.fromiter(linked.candidates, np.int64)
    rows = rows[objects.sections.flagged(elf.SHF_EXECINSTR)[np.maximum(symbols.section[rows], 0)]]
    places = targets.locations.of(objects.bases[symbols.section[rows]] + symbols.value[rows])
    is_shared = places.known & (find_sorted(shared, places.address) >= 0)
    return mask_of(row_count(objects.sections), symbols.section[rows[is_shared]])
