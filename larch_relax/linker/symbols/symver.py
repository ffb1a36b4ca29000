"""The names that `.symver` makes: which of `f`, `f@V` and `f@@V` are one symbol."""

import numpy as np

from larch_relax.columns import Column, mask_of
from larch_relax.linker.input.symbols import GlobalEntries
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.names import assignments_in
from larch_relax.linker.script.syntax import Script
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.resolve import STRONG, ranks
from larch_relax.linker.symbols.versions import match_version_script


def unify_versioned_names(options: Options, script: Script, entries: GlobalEntries) -> GlobalEntries:
    """Renames entries so that those of one symbol have one name, and notes the versions that they define."""
    table = entries.table
    if not table.versioned:
        return entries

    def definitions(numbers: Column) -> dict[int, bytes]:
        rows = np.flatnonzero(mask_of(len(table) + 1, numbers)[entries.name] & (entries.section != UNDEF))
        return dict(zip(rows.tolist(), table.names_at(entries.name[rows]), strict=True))

    names = definitions(table.find(table.versioned))
    versioned = {row: _split(name) for row, name in names.items()}
    assigned = {assignment.name for assignment in assignments_in(script.statements) if not assignment.provide}
    plain: dict[bytes, list[int]] = {}
    for row, name in definitions(table.find({stem for stem, _, _ in versioned.values()} - assigned)).items():
        plain.setdefault(name, []).append(row)

    def is_twin(row: int, other: int) -> bool:
        return all(member[row] == member[other] for member in (entries.file, entries.section, entries.value))

    is_strong = ranks(entries) == STRONG
    numbers, aliases = entries.name.copy(), dict[bytes, bytes]()
    # `.symver f, f@V` leaves `f` in the object, but only as the means to name f@V.
    for row, (stem, _, is_default) in versioned.items():
        if (
            not (is_default or options.relocatable)
            and len(own := plain.get(stem, [])) == 1
            and is_twin(row, own[0])
        ):
            numbers[plain.pop(stem)[0]], aliases[stem] = numbers[row], names[row]

    scripted = match_version_script(script.versions, list(plain))
    strong_names = {names[row] for row in versioned if is_strong[row]}
    for row, (stem, version, is_default) in versioned.items():
        if is_default:
            rivals = [other for other in plain.get(stem, ()) if not is_twin(row, other)]
            strong_rivals = [other for other in rivals if is_strong[other]]
            # An earlier strong `f` that is to get another version stays apart. -r leaves that for later.
            has_other_version = (
                scripted.get(stem, version) != version and min(strong_rivals, default=row) < row
            )
            is_apart = has_other_version or bool(rivals and options.relocatable)
            name = names[row] if is_apart else stem
            aliases |= {names[row]: name} | ({} if is_apart else {stem: stem})
            # A weak f@@V gives way to both a strong f and a strong f@V, and does not make them clash.
            if is_strong[row] or not (strong_rivals and stem + b"@" + version in strong_names):
                aliases[stem + b"@" + version] = name
    versions = {row: version for row, (_, version, _) in versioned.items() if version}
    old, new = table.add(aliases), table.add(aliases.values())
    renamed = np.arange(len(table))
    renamed[old] = new
    return entries._replace(name=renamed[numbers], versions=versions)


def _split(name: bytes) -> tuple[bytes, bytes, bool]:
    """The plain name, the version, and whether that is the default one."""
    stem, _, version = name.partition(b"@")
    return stem, version.removeprefix(b"@"), version.startswith(b"@")


def is_hidden_version(name: bytes) -> bool:
    return b"@" in name and b"@@" not in name
