""".eh_frame_hdr: the table in which an unwinder looks up a function's FDE."""

import numpy as np

from larch_relax.arch.relocations import SIGNED_32
from larch_relax.columns import take
from larch_relax.errors import error
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.parallel import row_batches
from larch_relax.linker.passes.eh_frame import EhFrame
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections

_ENCODINGS = bytes([1, 0x1B, 0x03, 0x3B])  # version; pcrel sdata4; udata4; datarel sdata4


def eh_frame_hdr_section(options: Options, eh_frame: EhFrame) -> SyntheticSections:
    def write(layout: Layout) -> bytes:
        addresses, start, fdes = layout.addresses, layout.start_of(Synthetic.EH_FRAME_HDR), eh_frame.fdes
        entries, ends = np.empty((len(fdes), 2), np.int64), np.empty(len(fdes), np.int64)
        for rows in row_batches(len(fdes)):
            some = take(eh_frame.records, fdes[rows])
            entries[rows, 0] = addresses.of(some.function, some.function_value) + some.function_addend - start
            entries[rows, 1] = addresses.of(some.section, some.offset) - start
            ends[rows] = addresses.of(
                some.function, some.function_value + some.function_addend + some.function_size
            )
        # Relaxation empties a function of nothing but padding. Of equal entries, a search finds the last.
        entries = entries.take(np.lexsort((ends, entries[:, 0])), axis=0)
        first_record = addresses.start[eh_frame.records.section[eh_frame.kept]].min()
        words = np.concatenate([[first_record - start - 4, len(fdes)], entries.ravel()])
        if not SIGNED_32.holds(words).all():
            raise error(".eh_frame_hdr", "a function is more than 2 GiB from the unwinder's search table")
        return _ENCODINGS + words.astype("<i4").tobytes()

    size = 12 + 8 * len(eh_frame.fdes) if options.eh_frame_hdr and eh_frame.kept.any() else 0
    return {Synthetic.EH_FRAME_HDR: SyntheticSection(size, write)}
