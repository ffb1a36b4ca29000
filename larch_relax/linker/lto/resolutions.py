"""Telling the plugin which definitions prevail, and which of them code outside the bytecode can reach.

The linker's own symbol passes decide that, run over the objects and the stand-ins for bytecode.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import numpy as np

from larch_relax.columns import Column, Mask, column, mask_of, number_distinct
from larch_relax.elf import constants as elf
from larch_relax.errors import raise_any
from larch_relax.linker.input.abi import check_elf_classes
from larch_relax.linker.input.comdat import eliminate_comdats, group_signatures
from larch_relax.linker.input.configure import complete_options
from larch_relax.linker.input.dependencies import load_dependencies
from larch_relax.linker.input.loader import Inputs
from larch_relax.linker.input.name_table import NameTable
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.input.symbols import GlobalEntries, read_global_entries
from larch_relax.linker.lto.bytecode import BytecodeFile
from larch_relax.linker.lto.plugin import Kind, PluginSymbol
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.names import assignments_in, names_in, names_used_by
from larch_relax.linker.section_ids import COMMON, UNDEF
from larch_relax.linker.symbols.checks import duplicate_symbols
from larch_relax.linker.symbols.exports import compute_exports
from larch_relax.linker.symbols.imports import resolve_imports
from larch_relax.linker.symbols.resolve import STRONG, ranks, resolve_symbols
from larch_relax.linker.symbols.script_symbols import define_script_symbols
from larch_relax.linker.symbols.symver import unify_versioned_names
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import LOCAL_VERSION, Versions, assign_versions
from larch_relax.tuples import NamedTuple

_NO_UNIT = -1
Groups = tuple[tuple[ObjectFile, int], ...]
"""Section groups, by file and section index."""


class Resolution(IntEnum):
    """The plugin's LDPR_ values. IR is the bytecode that is compiled together, and REG all other objects."""

    UNDEF = 1
    PREVAILING_DEF = 2
    PREVAILING_DEF_IRONLY = 3
    PREEMPTED_REG = 4
    PREEMPTED_IR = 5
    RESOLVED_IR = 6
    RESOLVED_EXEC = 7
    RESOLVED_DYN = 8
    PREVAILING_DEF_IRONLY_EXP = 9


class Unit(NamedTuple):
    """Files that are compiled together, with the resolution of each symbol of each."""

    files: list[BytecodeFile]
    resolutions: list[list[int]]
    is_apart: bool
    """It is one file, to be compiled as if without LTO: all its definitions stay as they are."""


class Resolutions(NamedTuple):
    units: list[Unit]
    droppable: set[bytes]
    """The definitions that the compiler may remove or make local."""
    hidden: set[bytes]
    """Those hidden by a reference in bytecode, or by --exclude-libs. Generated code does not say so."""
    preempted_groups: Groups


class _Binding(NamedTuple):
    options: Options
    symbols: GlobalSymbols
    imported: Mask
    exported: Mask
    versions: Versions
    loaded: dict[bytes, SharedFile]
    preempted_groups: Groups


def resolve_bytecode(given: Options, inputs: Inputs, keep: set[bytes]) -> Resolutions:
    """`keep` are names that generated code is known to need."""
    bytecode = {n: file for n, file in enumerate(inputs.objects) if isinstance(file, BytecodeFile)}
    options, symbols, imported, exported, versions, loaded, groups = _run_symbol_passes(
        given, inputs, bytecode
    )
    entries, rows, winner = symbols.entries, symbols.of_entry, symbols.winner
    unit_of_file = _assign_units(options, bytecode, inputs.names.wraps, symbols)
    unit = unit_of_file[entries.file]

    def named(names: Iterable[bytes]) -> Mask:
        return symbols.mask(symbols.find(names))

    # For each symbol: the unit that defines it, and whether anything outside that unit needs it.
    is_read = named(_names_read_by_script(inputs))
    is_wrapped = named([*inputs.names.wraps, *inputs.names.wraps.values()])
    is_overridden = named(symbols.script_sections) & ~is_read
    has_winner = np.append(entries.section != UNDEF, False)[winner] & ~is_overridden
    owner = np.where(has_winner, np.append(unit, _NO_UNIT)[winner], _NO_UNIT)
    is_needed = symbols.mask(rows[unit != owner[rows]]) | is_read | is_wrapped | versions.listed
    is_needed |= named([*keep, *_names_used_outside(options, inputs, symbols, loaded)]) | options.relocatable

    # For each entry: the first case that applies.
    is_common = (symbols.section[rows] == COMMON) & (entries.section == COMMON)
    is_reference, is_apart = _where(symbols, bytecode, lambda s: s.is_undefined), unit >= len(options.plugins)
    is_own = is_common | (owner[rows] == unit)
    is_winner = has_winner[rows] & (winner[rows] == np.arange(len(rows)))
    prevails = np.where(is_common, _largest_commons(symbols, unit, is_common), is_winner)
    cases = {
        Resolution.PREVAILING_DEF: prevails & is_needed[rows] | is_apart & ~is_reference,
        Resolution.PREVAILING_DEF_IRONLY_EXP: prevails & exported[rows],
        Resolution.PREVAILING_DEF_IRONLY: prevails,
        Resolution.PREEMPTED_IR: ~is_reference & is_own,
        Resolution.PREEMPTED_REG: ~is_reference,
        Resolution.RESOLVED_IR: is_own & ~is_wrapped[rows],
        Resolution.RESOLVED_EXEC: symbols.defined[rows] & ~is_apart,
        Resolution.RESOLVED_DYN: imported[rows],
    }
    resolutions = np.select(list(cases.values()), list(cases), Resolution.UNDEF)

    units: dict[int, Unit] = {}
    for number, file in bytecode.items():
        key = int(unit_of_file[number])
        own = units.setdefault(key, Unit([], [], is_apart=key >= len(options.plugins)))
        own.files.append(file)
        own.resolutions.append(resolutions[symbols.first_entry[number] :][: len(file.globals)].tolist())

    def names_in_bytecode(chosen: Mask) -> set[bytes]:
        return {symbols.names[row] for row in rows[chosen & (unit != _NO_UNIT)].tolist()}

    droppable = names_in_bytecode(prevails & ~is_needed[rows] & ~is_apart)
    hidden = names_in_bytecode(_hidden_indirectly(options, bytecode, symbols, versions)[rows])
    return Resolutions(list(units.values()), droppable, hidden, groups)


def _run_symbol_passes(given: Options, inputs: Inputs, bytecode: dict[int, BytecodeFile]) -> _Binding:
    """Those passes of `pipeline.py` that decide who defines a name, and who can see it."""
    check_elf_classes(given, inputs)
    sections = InputSections(inputs.objects, inputs.layouts)
    options = complete_options(given, inputs, sections)
    sections, entries, groups = _eliminate_shared_comdats(sections, bytecode, inputs.names)
    entries = unify_versioned_names(options, inputs.script, entries)
    symbols = resolve_symbols(entries, inputs.roots, inputs.names_outside_objects())
    # Only one of two duplicates would be compiled. Other checks wait, since a plugin gives no exact types.
    if not options.multiple_definitions:
        raise_any(duplicate_symbols(sections, symbols))
    sections, symbols = define_script_symbols(options, inputs.script, sections, symbols, inputs.libraries)
    symbols, imports = resolve_imports(symbols, inputs.libraries)
    # Generated code may yet make an --as-needed library needed.
    loaded = load_dependencies(options, inputs.search, inputs.libraries, list(range(len(inputs.libraries))))
    symbols, versions = assign_versions(options, inputs.script, inputs.objects, symbols)
    exported = compute_exports(options, symbols, versions, imports, loaded).exported
    return _Binding(options, symbols, imports.imported, exported, versions, loaded, groups)


def _hidden_indirectly(
    options: Options, bytecode: dict[int, BytecodeFile], symbols: GlobalSymbols, versions: Versions
) -> Mask:
    """The symbols that another entry's visibility hides, or --exclude-libs through an archive of bytecode."""
    own_visibility = np.append(symbols.entries.visibility, np.uint8(0))[symbols.winner]
    is_hidden: Mask = symbols.hidden & (symbols.visibility != own_visibility)
    if options.excluded_libraries:
        members = mask_of(len(symbols.first_entry), [n for n, file in bytecode.items() if file.archive])
        is_hidden |= members[symbols.file] & (versions.index_of == LOCAL_VERSION)
    return is_hidden


def _eliminate_shared_comdats(
    sections: InputSections, bytecode: dict[int, BytecodeFile], names: NameTable
) -> tuple[InputSections, GlobalEntries, Groups]:
    """A COMDAT key belongs to the first file that has it, as a section group or in bytecode."""
    groups = np.flatnonzero(sections.type == elf.SHT_GROUP)
    signatures = names.names_at(group_signatures(sections, names, groups))
    claims = list(zip(sections.file[groups].tolist(), signatures, strict=True))
    claims += [(n, symbol.comdat_key) for n, file in bytecode.items() for symbol in file.plugin_symbols]
    first = {key: file for file, key in sorted(claims, reverse=True) if key}
    lost = groups[column([first.get(key) in bytecode for key in signatures]) != 0]
    preempted = tuple((sections.objects[sections.file[g]], sections.index_in_file(g)) for g in lost.tolist())
    sections = eliminate_comdats(sections, names, preempted)
    entries = read_global_entries(sections, names)
    is_dropped = [first.get(key, file) != file for file, key in claims[len(groups) :]]
    section = entries.section.copy()
    section[np.flatnonzero(np.isin(entries.file, list(bytecode)))[np.array(is_dropped, bool)]] = UNDEF
    return sections, entries._replace(section=section), preempted


def _where(
    symbols: GlobalSymbols, bytecode: dict[int, BytecodeFile], test: Callable[[PluginSymbol], bool]
) -> Mask:
    """The entries of those files whose symbols, as the plugin gave them, pass the test."""
    passes = np.zeros(len(symbols.of_entry), bool)
    for number, file in bytecode.items():
        passes[symbols.first_entry[number] :][: len(file.globals)] = list(map(test, file.plugin_symbols))
    return passes


def _largest_commons(symbols: GlobalSymbols, unit: Column, is_common: Mask) -> Mask:
    """Of a symbol that stays common, each unit keeps its largest entry, and the final link merges those.

    Sizes cannot be compared between units: LLVM's plugin gives none.
    """
    entries, rows = symbols.entries, symbols.of_entry
    commons = np.flatnonzero(is_common)
    commons = commons[np.argsort(-entries.size[commons], kind="stable")]
    firsts, _ = number_distinct(unit[commons] * len(symbols.section) + rows[commons])
    return mask_of(len(rows), commons[firsts])


def _assign_units(
    options: Options, bytecode: dict[int, BytecodeFile], wraps: dict[bytes, bytes], symbols: GlobalSymbols
) -> Column:
    """For each file, and then for NO_FILE. Each plugin's files make one unit, numbered as the plugin is.

    A compiler inlines some definitions that the link replaces: a strong one that --wrap or a script
    overrides, and in GCC even a weak one that machine code does. Such a file gets a unit of its own.
    """
    entries, rows = symbols.entries, symbols.of_entry
    unit_of_file = np.full(len(symbols.first_entry), _NO_UNIT)
    unit_of_file[list(bytecode)] = [options.plugins.index(file.plugin) for file in bytecode.values()]
    called = (s.name for file in bytecode.values() for s in file.plugin_symbols if s.is_undefined)
    is_called = symbols.mask(symbols.find(called))[rows] & (entries.section != UNDEF)
    is_wrapped = is_called & symbols.mask(symbols.find(wraps))[rows]
    by_gcc = {number: file for number, file in bytecode.items() if file.is_from_gcc}
    may_be_inlined = is_called & (ranks(entries) == STRONG)
    may_be_inlined |= _where(symbols, by_gcc, lambda s: s.kind == Kind.WEAK_DEFINED and not s.comdat_key)
    while True:
        unit = unit_of_file[entries.file]
        is_replaced = is_wrapped | may_be_inlined & (unit_of_file[symbols.file[rows]] != unit)
        apart = entries.file[is_replaced & (unit != _NO_UNIT) & (unit < len(options.plugins))]
        if not len(apart):
            return unit_of_file
        unit_of_file[apart] = len(options.plugins) + apart


def _names_read_by_script(inputs: Inputs) -> Iterator[bytes]:
    yield from names_used_by(inputs.script.statements, inputs.script.regions.values(), tested=True)
    for assignment in assignments_in(inputs.script.statements):
        yield from names_in(assignment.value, tested=True)


def _names_used_outside(
    options: Options, inputs: Inputs, symbols: GlobalSymbols, loaded: dict[bytes, SharedFile]
) -> Iterator[bytes]:
    """By options, by the loader and by libraries. To the compiler, a versioned name is an unused alias."""
    yield from (*inputs.roots, options.entry_symbol, options.init, options.fini)
    yield from (symbols.names[row] for row in symbols.versions())
    yield from symbols.names_at(symbols.versioned)
    for file in (*loaded.values(), *(library.file for library in inputs.libraries)):
        yield from file.imports
        yield from file.exports
