"""References that are bound in a way that the kind of their target does not allow."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch.relocations import Target
from larch_relax.columns import Mask, is_any, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.placement import Placement
from larch_relax.inspect.linked.references import Form, Reached, References
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN
from larch_relax.objects.findings import Finding
from larch_relax.objects.sequences import target_of

KIND = "wrong-binding"


def binding_findings(
    targets: Targets, references: References, reached: Reached, live: Mask
) -> Iterator[Finding]:
    objects, image = targets.objects, targets.image
    is_checked = (live & objects.sections.flagged(elf.SHF_ALLOC))[references.owner]
    indices = np.flatnonzero(is_checked & is_any(references.form, Form.WORD, Form.SEQUENCE))
    rows = references.row[indices]
    symbol, target = objects.relocations.symbol[rows], target_of(objects.relocations.type[rows])

    # A general-dynamic sequence starts with a relocation of its own, so GOT here is a plain load.
    is_plain = is_any(target, Target.SYMBOL, Target.GOT) & (objects.symbols.section[symbol] == 0)
    is_plain &= objects.symbols.type[symbol] != elf.STT_TLS
    for row in rows[is_plain & targets.is_tls[symbol]].tolist():
        yield objects.finding_at(
            KIND, row, f"{objects.target_name(row)} is thread-local, but this takes it for plain data"
        )

    is_bound = targets.is_unique[symbol] & (target == Target.GOT) & is_any(reached.kind[indices], *PLAIN)
    if image.is_library and is_bound.any():
        dynamic = image.file.dynamic_symbols
        exported = set(dynamic.names((dynamic.binding == elf.STB_GNU_UNIQUE) & (dynamic.other & 3 == 0)))
        for row, number in rows_of(rows, symbol, where=is_bound):
            if objects.symbols.name_of(number) in exported:
                message = "must be unique in the process, but this is bound to the library's own copy"
                yield objects.finding_at(KIND, row, f"{objects.target_name(row)} {message}")


def dropped_target_warnings(
    targets: Targets, references: References, reached: Reached, placement: Placement
) -> Iterator[Finding]:
    """The first null pointer in a note, and in `.debug_macro`. lld leaves these, and 0 is no tombstone."""
    objects = targets.objects
    is_note = objects.sections.type == elf.SHT_NOTE
    is_macros = objects.named(b".debug_macro")
    indices = np.flatnonzero(((is_note | is_macros) & placement.live)[references.owner])
    rows, owner = references.row[indices], references.owner[indices]
    symbol = objects.relocations.symbol[rows]
    target = np.maximum(objects.symbols.section[symbol], 0)
    is_null = (
        is_any(reached.kind[indices], *PLAIN) & (reached.number[indices] == 0) & targets.is_local[symbol]
    )
    is_import = is_macros[owner] & is_macros[target] & (objects.groups[target] > 0)
    is_probe = (
        is_note[owner] & objects.sections.flagged(elf.SHF_ALLOC)[target] & (objects.groups[target] == 0)
    )
    for chosen, message in (
        (is_import, "this imports the macros at offset 0, not the copy that was kept"),
        (is_probe, "this note points to a section that was discarded"),
    ):
        for row in rows[is_null & chosen][:1].tolist():
            yield objects.finding_at("dropped-target", row, message)
