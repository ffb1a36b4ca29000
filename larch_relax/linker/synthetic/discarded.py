"""Which of the linker's own sections a script may discard.

A kernel or a boot loader relocates itself, and rightly drops the tables that only a dynamic loader reads.
"""

from collections.abc import Iterator

from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.packing import SectionSizes
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import DISCARD, InputRule, Script, SectionDescription
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.synthetic.dynrel import NO_SYMBOL, DynamicRelocs

_USED_BY_CODE = (
    *(Synthetic.GOT, Synthetic.PLT, Synthetic.GOT_PLT, Synthetic.IPLT, Synthetic.IGOT_PLT),
    *(Synthetic.COPYREL_RELRO, Synthetic.COPYREL, Synthetic.RELA_IPLT),
)
_RELOCATIONS = (Synthetic.RELA_DYN, Synthetic.RELA_PLT, Synthetic.RELR)
_SYMBOLS = (Synthetic.DYNAMIC, Synthetic.DYNSYM, Synthetic.DYNSTR)
_VERSIONS = (Synthetic.VERSYM, Synthetic.VERDEF, Synthetic.VERNEED)
_HASHES = (Synthetic.HASH, Synthetic.GNU_HASH)


def check_discarded_tables(
    options: Options,
    script: Script,
    sections: InputSections,
    sizes: SectionSizes,
    relocs: DynamicRelocs,
    imports: Imports,
) -> list[Diagnostic]:
    """An error where the output cannot work, and a warning where it works only without a dynamic loader."""
    made = {section for section in Synthetic if sizes.size[section]}
    kept = {section for section in made if sections.live[section]}
    if made == kept:
        return []

    def report(tables: tuple[Synthetic, ...], user: str, *, is_fatal: bool) -> Iterator[Diagnostic]:
        for table in tables:
            if table in made - kept:
                message = f"the script discards {sections.names[table].decode()}, which {user} needs"
                yield Diagnostic("", message, severity="error" if is_fatal else "warning")

    imports_symbols = bool(imports.needed) or bool((relocs.symbol != NO_SYMBOL).any())
    found = [*report(_USED_BY_CODE, "the program", is_fatal=True)]
    is_meant = _discards_relocations_by_name(script) and not imports_symbols and Synthetic.DYNAMIC not in kept
    found += report(_RELOCATIONS, "the loader", is_fatal=not is_meant)
    if imports.needed or options.shared or Synthetic.INTERP in kept:
        is_loaded = bool(imports.needed) or Synthetic.INTERP in kept
        found += report(_SYMBOLS, "a dynamic loader", is_fatal=is_loaded)
        found += report(_VERSIONS, "a dynamic loader", is_fatal=False)
    if options.shared and kept.isdisjoint(_HASHES):
        found += report(_HASHES, "a dynamic loader", is_fatal=False)
    if imports.needed:
        found += report((Synthetic.INTERP,), "a program with shared libraries", is_fatal=False)
    return found


def _discards_relocations_by_name(script: Script) -> bool:
    """As firmware may that runs where it is linked. A `*(*)` more likely caught them by accident."""
    return any(
        pattern.glob.startswith(b".rel")
        for item in script.statements
        if isinstance(item, SectionDescription) and item.name == DISCARD
        for rule in item.body
        if isinstance(rule, InputRule)
        for pattern in rule.sections
    )
