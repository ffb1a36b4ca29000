"""The size and alignment of every section before relaxation, once the synthetic ones are planned."""

import numpy as np

from larch_relax.columns import Mask
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.packing import SectionSizes
from larch_relax.linker.passes.merge import Merged
from larch_relax.linker.synthetic.section import SyntheticSections


def size_sections(
    sections: InputSections, merged: Merged, synthetic: SyntheticSections
) -> tuple[SectionSizes, Mask]:
    """Also gives the sections to lay out: not the empty synthetic ones, nor those merged into another."""
    size, align = sections.size.copy(), sections.align.copy()
    for section, planned in synthetic.items():
        size[section], align[section] = planned.size, max(align[section], planned.align)
    for leader, contents in merged.contents.items():
        size[leader], align[leader] = len(contents), merged.align[leader]
    to_place = sections.live & (merged.leader == np.arange(len(size))) & ((size > 0) | ~sections.is_synthetic)
    return SectionSizes(size, align, lead=np.zeros_like(size)), to_place
