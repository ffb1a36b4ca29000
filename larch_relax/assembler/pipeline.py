"""The whole assembly, from source files to the pieces of an object."""

from larch_relax.assembler.contents import Contents
from larch_relax.assembler.dwarf.frames import write_frames
from larch_relax.assembler.evaluator import Evaluator
from larch_relax.assembler.layout import lay_out
from larch_relax.assembler.model import ZERO, Formula, number
from larch_relax.assembler.multibyte import warn_of_multibyte_characters
from larch_relax.assembler.objectfile import ObjectWriter
from larch_relax.assembler.options import Options
from larch_relax.assembler.parser import Parser
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.reader import Reader
from larch_relax.assembler.relocate import Relocator
from larch_relax.assembler.report import Report
from larch_relax.assembler.sources import NOWHERE, SourceFile, Sources
from larch_relax.assembler.symtab import SymbolWriter, name_sections
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import Buffer


class Assembly:
    def __init__(self, chunks: list[Buffer], messages: list[Diagnostic]) -> None:
        self.chunks = chunks
        self.messages = messages
        """Warnings, and with the severity "print", the text of each `.print`."""
        self.listing = b""


def assemble_files(files: list[SourceFile], options: Options, included: list[str]) -> Assembly:
    """The files are read as one source. The paths of those that they include are added to `included`."""
    sources = Sources(options, included)
    report = Report(sources, options.fatal_warnings)
    unit, evaluator = Unit(Reader(report), options), Evaluator()
    parser = _parse([sources.add(file) for file in files], unit, evaluator, options)

    lay_out(unit, evaluator)
    # No address moves after this line, and no more is frozen.
    contents = Contents(unit, evaluator, options.align_encoding == "packed")
    code_fixups = {section: contents.fixups(section) for section in unit.sections.values() if section.is_code}
    if not report.errors:
        _generate_sections(unit, parser, options)

    symbols = SymbolWriter(unit, evaluator)
    relocator = Relocator(evaluator, symbols, report, options.thin_add_sub)
    for section in unit.sections.values():
        data = contents.data(section)
        fixups = code_fixups.pop(section) if section.is_code else contents.fixups(section)
        section.relocations = relocator.apply(section, data, fixups)
        section.contents = data.getvalue()
    chunks = ObjectWriter(unit, evaluator, symbols, options).write()
    report.stop_on_errors()
    assembly = Assembly(chunks, report.diagnostics())
    if parser.trace is not None and options.listing is not None:
        from larch_relax.assembler.listing.pages import write_listing

        assembly.listing = write_listing(parser.trace, options.listing, evaluator, parser.rows.files)
    return assembly


def _parse(files: list[SourceFile], unit: Unit, evaluator: Evaluator, options: Options) -> Parser:
    for name, value in options.symbols.items():
        symbol = unit.symbols.to_define(unit.symbols.get(name), True)
        symbol.formula = Formula("", number(value), ZERO, NOWHERE)
    parser = Parser(unit, evaluator, options)
    for file in files:
        parser.parse(file)
    parser.finish()
    if options.multibyte != "allow":
        warn_of_multibyte_characters(unit, only_symbols=options.multibyte == "warn-sym-only")
    if options.executable_stack is not None:
        note = unit.section(".note.GNU-stack")
        # A source that asks for an executable stack needs one, whatever the build's default.
        note.flags |= elf.SHF_EXECINSTR if options.executable_stack else 0
    name_sections(unit)
    return parser


def _generate_sections(unit: Unit, parser: Parser, options: Options) -> None:
    try:
        write_frames(unit, parser.procedures.all)
        parser.notes.write_attributes()
        if options.build_notes:
            parser.notes.write_build_notes()
        if parser.rows.files or unit.has_contents(".debug_info"):
            from larch_relax.assembler.dwarf.info import write_debug_sections

            write_debug_sections(unit, parser.rows, options)
    except Problem as problem:
        unit.reader.report.error(problem.location, problem)
