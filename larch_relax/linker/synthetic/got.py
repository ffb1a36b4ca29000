"""The GOT: a slot for each symbol and kind of access that is left after the transitions."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import GOT_TARGETS, Target
from larch_relax.columns import (
    Bytes,
    flatnonzero,
    is_any,
    join_tables,
    number_distinct,
    running_total,
    take,
    with_rows,
)
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.relocs import FinalRelocs, TargetStatus
from larch_relax.linker.section_ids import ABS, Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.dynrel import DynamicRelocs, address_types, words_at
from larch_relax.linker.synthetic.redirect import Redirection
from larch_relax.linker.synthetic.section import SyntheticSection, pack_words
from larch_relax.relax.types import WIDTH_OF_FIELD
from larch_relax.tuples import NamedTuple

_TLS_TYPES = {
    32: (r.TLS_DTPMOD32, r.TLS_DTPREL32, r.TLS_TPREL32, r.TLS_DESC32),
    64: (r.TLS_DTPMOD64, r.TLS_DTPREL64, r.TLS_TPREL64, r.TLS_DESC64),
}


class Got(NamedTuple):
    relocs: FinalRelocs
    words: DynamicRelocs
    section: SyntheticSection


def plan_got(
    options: Options,
    symbols: GlobalSymbols,
    references: References,
    redirection: Redirection,
    code_types: Bytes,
) -> Got:
    """`code_types` are those of the rows on instructions."""
    # The header is one word, which holds _DYNAMIC.
    has_header = b"_GLOBAL_OFFSET_TABLE_" in symbols.script_sections
    relocs, word = redirection.relocs, options.layouts.word_size
    types = np.concatenate([code_types, relocs.type[len(code_types) :]])
    kinds = references.target_kinds(types)
    users = flatnonzero(is_any(kinds, *GOT_TARGETS))
    users = users[WIDTH_OF_FIELD[types[users]] > 0]
    firsts, numbers = number_distinct(relocs.symbol[users] * len(Target) + kinds[users])
    owners, status = users[firsts], take(redirection.status, users[firsts])
    offsets = word * (has_header + running_total(1 + is_any(kinds[owners], Target.GD, Target.DESC)))
    slots = words_at(Synthetic.GOT, offsets[:-1]).leading_to(take(relocs, owners), status.preemptible)
    header = words_at(Synthetic.GOT, np.arange(int(has_header))).having(target=Synthetic.DYNAMIC)
    by_kind = _fill_slots(options, slots, status)
    words = join_tables(
        DynamicRelocs, [header, *(take(filled, kinds[owners] == kind) for kind, filled in by_kind)]
    )

    def write(layout: Layout) -> bytes:
        got = np.zeros(offsets[-1] // word, np.int64)
        got[words.offset // word] = words.values(layout)
        return pack_words(options.layouts, got)

    target = with_rows(relocs.target, users, Synthetic.GOT)
    value = with_rows(relocs.value, users, offsets[numbers])
    final = FinalRelocs(relocs._replace(type=types, target=target, value=value))
    return Got(final, words, SyntheticSection(int(offsets[-1]), write))


def _fill_slots(
    options: Options, slots: DynamicRelocs, status: TargetStatus
) -> list[tuple[Target, DynamicRelocs]]:
    """What the words of every slot would be, if it were of each kind."""
    dtpmod, dtprel, tprel, descriptor = (row.number for row in _TLS_TYPES[options.layouts.bits])
    by_loader, offsets = status.preemptible | options.shared, slots.having(is_tls_offset=True)
    return [
        (Target.GOT, slots.having(type=address_types(options, status))),
        (Target.IE, offsets.having(type=tprel * by_loader)),
        # The program itself is always module 1.
        (Target.GD, slots.having(type=dtpmod * by_loader, target=ABS, value=~by_loader)),
        (
            Target.GD,
            offsets.having(type=dtprel * status.preemptible, offset=slots.offset + options.layouts.word_size),
        ),
        (Target.DESC, offsets.having(type=descriptor)),
    ]
