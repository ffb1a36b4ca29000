""".eh_frame_hdr: the table in which an unwinder looks up a function's FDE."""

import numpy as np

from larch_relax.arch.relocations import SIGNED_32
from larch_relax.columns import take
from larch_relax.errors import error
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.eh_frame import EhFrame
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections

_ENCODINGS = bytes([1, 0x1B, 0x03, 0x3B])  # version; pcrel sdata4; udata4; datarel sdata4


def eh_frame_hdr_section(options: Options, eh_frame: EhFrame) -> SyntheticSections:
    def write(layout: Layout) -> bytes:
        fdes = take(eh_frame.records, eh_frame.fdes)
        addresses, start = layout.addresses, layout.start_of(Synthetic.EH_FRAME_HDR)
        functions = addresses.of(fdes.function, fdes.function_value) + fdes.function_addend - start
        # Relaxation empties a function of nothing but padding. Of equal entries, a search finds the last.
        ends = addresses.of(fdes.function, fdes.function_value + fdes.function_addend + fdes.function_size)
        order = np.lexsort((ends, functions))
        entries = np.stack([functions, addresses.of(fdes.section, fdes.offset) - start], axis=1)[order]
        first_record = addresses.start[eh_frame.records.section[eh_frame.kept]].min()
        words = np.concatenate([[first_record - start - 4, len(functions)], entries.ravel()])
        if not SIGNED_32.holds(words).all():
            raise error(".eh_frame_hdr", "a function is more than 2 GiB from the unwinder's search table")
        return _ENCODINGS + words.astype("<i4").tobytes()

    size = 12 + 8 * len(eh_frame.fdes) if options.eh_frame_hdr and eh_frame.kept.any() else 0
    return {Synthetic.EH_FRAME_HDR: SyntheticSection(size, write)}
