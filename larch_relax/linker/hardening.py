"""Warnings of what makes a program easier to attack, and those that inputs give in .gnu.warning sections."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from larch_relax.columns import column, flatnonzero
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import Buffer, decode_name
from larch_relax.linker.input.loader import Inputs
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import Script
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.dynrel import DynamicRelocs

_WARNING, _ABOUT_A_SYMBOL = b".gnu.warning", b".gnu.warning."


def check_inputs(
    given: Options, inputs: Inputs, sections: InputSections, symbols: GlobalSymbols
) -> list[Diagnostic]:
    """`given` are the options of the command line alone."""
    skipped = dict.fromkeys(inputs.search.skipped if given.warn_search_mismatch else ())
    return [
        *(_warning(path, "skipped, since it is for another machine") for path in skipped),
        *_executable_stack(given, sections),
        *_warning_sections(inputs, sections, symbols),
    ]


def _warning(place: str, message: str, *details: str, is_error: bool = False) -> Diagnostic:
    return Diagnostic(place, message, details, "error" if is_error else "warning")


def _executable_stack(given: Options, sections: InputSections) -> Iterator[Diagnostic]:
    if given.executable_stack and given.warn_execstack:
        yield _warning("-z execstack", "the stack is executable", is_error=given.error_execstack)
    elif given.executable_stack is None and given.warn_execstack is not False:
        notes = flatnonzero(sections.named(b".note.GNU-stack") & sections.flagged(elf.SHF_EXECINSTR))
        for note in notes[:1].tolist():
            yield _warning(
                sections.file_name(note),
                "requires executable stack, since its .note.GNU-stack section is executable",
                "  -z execstack or -z noexecstack settles it",
                is_error=given.error_execstack,
            )


def _warning_sections(
    inputs: Inputs, sections: InputSections, symbols: GlobalSymbols
) -> Iterator[Diagnostic]:
    """.gnu.warning is shown if its object is linked, and .gnu.warning.NAME if an object refers to NAME."""

    def text_of(contents: Buffer) -> str:
        return decode_name(bytes(contents).partition(b"\0")[0])

    for section in sections.ids_named(_WARNING).tolist():
        yield _warning(sections.file_name(section), text_of(sections.contents(column([section]))[0]))
    texts: dict[bytes, Buffer] = {}
    warnings = np.sort(sections.name_index.starting_with(_ABOUT_A_SYMBOL))
    named = zip(sections.names.take(warnings), sections.each_content(warnings), strict=True)
    for name, text in sorted(named, key=itemgetter(0)):
        texts.setdefault(name.removeprefix(_ABOUT_A_SYMBOL), text)
    for file in (library.file for library in inputs.libraries):
        if file.header.names_index and _ABOUT_A_SYMBOL in bytes(file.string_table(file.header.names_index)):
            for index, name in enumerate(file.section_names):
                symbol = name.removeprefix(_ABOUT_A_SYMBOL)
                if symbol != name and symbol in symbols.ids and not symbols.is_defined(symbol):
                    texts.setdefault(symbol, file.stored_bytes(index))
    entries = symbols.entries
    for name in filter(symbols.ids.__contains__, texts):
        users = entries.file[(symbols.of_entry == symbols.ids[name]) & (entries.section == UNDEF)]
        for user in users[:1].tolist():
            yield _warning(sections.objects[user].name, text_of(texts[name]))


def check_text_relocations(
    options: Options, sections: InputSections, relocs: DynamicRelocs
) -> list[Diagnostic]:
    if not options.warn_textrel:
        return []
    rows = flatnonzero(~sections.flagged(elf.SHF_WRITE)[relocs.section] & (relocs.type != 0))
    message = "creating DT_TEXTREL, since the loader must write to this read-only section"
    return [
        _warning(sections.place(relocs.section[row], int(relocs.offset[row])), message) for row in rows[:1]
    ]


def check_segments(options: Options, script: Script, layout: Layout) -> list[Diagnostic]:
    is_meant = any(segment.flags is not None for segment in script.segments if segment.type == elf.PT_LOAD)
    if options.warn_rwx_segments is False or (is_meant and not options.warn_rwx_segments):
        return []
    loads = [
        segment
        for segment in layout.segments.table
        if segment.type == elf.PT_LOAD
        and segment.memory_size
        and segment.flags & elf.PF_W
        and segment.flags & elf.PF_X
    ]
    return [
        _warning(
            options.output or "",
            f"the LOAD segment at {segment.address:#x} has RWX permissions",
            "  start the writable sections on a new page, or pass --no-warn-rwx-segments",
            is_error=options.error_rwx_segments,
        )
        for segment in loads[:1]
    ]
