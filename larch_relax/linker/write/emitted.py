"""--emit-relocs: the relocations, with the types and offsets that hold after relaxation."""

from larch_relax.arch import relocations as r
from larch_relax.columns import take
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import Section
from larch_relax.linker.select.relocs import Relocs, fold_places, read_relocs
from larch_relax.linker.select.selection import gone_sections
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.write.body import Body
from larch_relax.linker.write.kept_relocs import carry_over, concatenated, relocation_sections
from larch_relax.linker.write.symbol_records import Encoder
from larch_relax.linker.write.symtab import Extras, Globals, build_symbol_table
from larch_relax.linker.write.unloaded import unloaded_tables
from larch_relax.relax.types import JIRL_LO12, TARGET


def relocations_and_symbols(
    prepared: Prepared, relaxed: Relaxed, body: Body, encoder: Encoder, globals_: Globals
) -> list[Section]:
    program, section_count = prepared.program, int(encoder.numbers.max(initial=0))
    gone = gone_sections(program, prepared.selection.live)
    unloaded = read_relocs(program, unloaded_tables(program, body))
    fold_places(program.sections, unloaded)
    relocs = concatenated(_loaded(prepared, relaxed), unloaded)
    table = build_symbol_table(encoder, gone, globals_, Extras(relocs.symbol, section_count))
    tables = relocation_sections(encoder, carry_over(encoder, table, relocs, gone), section_count + 1)
    return [*tables.values(), *table.as_sections(program.sections.layouts, section_count + 1 + len(tables))]


def _loaded(prepared: Prepared, relaxed: Relaxed) -> Relocs:
    """Marks and alignments are spent. What no type can describe is a constant, and needs none."""
    references = prepared.references
    relocs = Relocs._make(member.copy() for member in references.relocs._replace(type=relaxed.relocs.type))
    relocs.type[relocs.type == JIRL_LO12.number] = r.PCALA_LO12.number
    paired = TARGET[relocs.type[references.lows]] == r.Target.PARTNER
    lows = references.lows[paired]
    relocs.symbol[lows] = references.labels[paired]
    relocs.addend[lows] = 0
    relocs.symbol_type[lows] = elf.STT_NOTYPE
    return take(relocs, (relocs.type != r.NONE.number) & (relocs.type <= max(r.BY_NUMBER)))
