"""Relaxing a link: running `larch_relax.relax` over the layout, and retreating where that breaks something.

The solver vouches for the sites that it shortens. A transition or a deletion can also put some *other*
reference out of range, or break a script's ASSERT. Then the link is tried again with less relaxation, and at
last with none, so that relaxation never makes a link fail.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import NO_ROWS, Column, Mask, NDArray, flatnonzero, join, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, LarchError
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.relocate import Fixups, overflow_errors, target_values
from larch_relax.linker.relocs import FinalRelocs
from larch_relax.linker.section_ids import UNDEF, Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.redirect import Redirection
from larch_relax.linker.synthetic.section import SyntheticSections
from larch_relax.relax.code import Code
from larch_relax.relax.patching import Patched, read_words
from larch_relax.relax.patterns import Sites, find_sites
from larch_relax.relax.solver import Decisions, rewrite, solve
from larch_relax.relax.transitions import TRANSITIONS, Setting
from larch_relax.relax.types import TARGET
from larch_relax.tuples import NamedTuple

if TYPE_CHECKING:
    from larch_relax.linker.synthetic.islands import Islands

MAX_RETREATS = 4
_LARGE_CODE = 64 << 20
"""Half a branch's reach, which leaves the other half for what lies between the code."""
_IS_OPTIONAL = np.array([*(transition.is_optional for transition in TRANSITIONS), False])


class Permitted(NamedTuple):
    """For each row of the code."""

    transitions: Mask
    deletions: Mask


class Relaxed(NamedTuple):
    sites: list[Sites]
    decisions: list[Decisions]
    words: Column
    """The final instruction at each row of the code, less its relocated field."""
    relocs: FinalRelocs
    layout: Layout
    islands: "Islands | None" = None


class Attempt(NamedTuple):
    """One try at all the passes from the transitions to the layout."""

    permitted: Permitted
    code: Code
    transitions: NDArray[np.int8]
    """The code after its transitions, and the index of the one that each row took."""
    synthetic: SyntheticSections
    relaxed: Relaxed
    fixups: Fixups
    overflows: Column
    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    relr_size: int
    """What this layout needs."""

    @property
    def succeeded(self) -> bool:
        return not (self.errors or len(self.overflows))

    def without_fixups(self) -> "Attempt":
        """Frees them, once the patches are made."""
        return self._replace(fixups=Fixups(self.fixups.relocs, [], NO_ROWS))


class Relaxation(NamedTuple):
    """What the report explains."""

    references: References
    aligns: AlignRelocs
    redirection: Redirection
    code: Code
    attempt: Attempt
    patched: Patched


def describe_code(contents: Contents, references: References, redirection: Redirection) -> Code:
    rows = slice(len(references.marked))
    code, words = (
        take(redirection.relocs, rows),
        read_words(contents.data, redirection.relocs.position[rows], 8),
    )
    branches = flatnonzero(TARGET[code.type] == r.Target.CALL)
    landings = contents.positions(code.target[branches], code.value[branches] + code.addend[branches])
    return Code(
        position=code.position,
        section=code.section,
        type=code.type,
        word=words & 0xFFFFFFFF,
        next_word=words >> 32 & 0xFFFFFFFF,
        marked=references.marked,
        entered=mask_of(len(contents.data) // 4, landings >> 2)[(code.position >> 2) + 1],
        group=code.entry,
        addend=code.addend,
        fixed=~(redirection.status.preemptible[rows] | redirection.status.irelative[rows]),
        constant=redirection.status.absolute[rows],
        thread_local=references.thread_local[rows],
    )


def transition_setting(
    options: Options, sections: InputSections, redirection: Redirection, permitted: Permitted
) -> Setting:
    # An image that is placed by hand may start at another address than it is linked for, and load
    # the linked one from the GOT on purpose. So only marked loads change there.
    is_placed_by_hand = options.has_layout_script or bool(options.section_starts)
    rows, is_tls = slice(len(permitted.transitions)), sections.live & sections.flagged(elf.SHF_TLS)
    # Each section may be padded twice: for itself, and for the output section that it starts.
    tls_size = int((sections.size + 2 * sections.align)[is_tls].sum())
    return Setting(
        bits=options.layouts.bits,
        shared=options.shared,
        position_independent=options.position_independent,
        optional=permitted.transitions,
        unmarked=not is_placed_by_hand,
        undefined=redirection.relocs.target[rows] == UNDEF,
        file=sections.file[redirection.relocs.section[rows]],
        small_tls=tls_size < 4096 and not is_placed_by_hand,
    )


def relax_and_lay_out(
    bits: int, code: Code, may_delete: Mask, relocs: FinalRelocs, lay_out: Callable[[Column], Layout]
) -> Relaxed:
    def measure(rows: Column) -> Callable[[Layout], tuple[Column, Column]]:
        chosen = take(relocs, rows)
        return lambda layout: (
            target_values(layout, chosen),
            layout.addresses.of(chosen.section, chosen.offset),
        )

    sites = find_sites(code._replace(marked=code.marked & may_delete), bits)
    layout, decisions = solve(code, sites, bits, lay_out, measure)
    types, words = rewrite(code, decisions)
    final = relocs._replace(type=np.concatenate([types, relocs.type[len(types) :]]))
    return Relaxed(sites, decisions, words, FinalRelocs(final), layout)


def first_success(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    code: Code,
    redirection: Redirection,
    attempt: Callable[[Permitted, int, bool], Attempt],
) -> Attempt:
    """`attempt` also takes the room to leave for .relr.dyn, and whether to look out for far calls."""
    # A link with less code tries without islands first, so that the usual link pays nothing for them.
    far = bool(sections.size[sections.live & sections.flagged(elf.SHF_EXECINSTR)].sum() > _LARGE_CODE)

    def converge(permitted: Permitted) -> Attempt:
        nonlocal far
        latest = attempt(permitted, 0, far)
        if not far and (latest.relaxed.relocs.type[latest.overflows] == r.B26.number).any():
            far = True
            latest = attempt(permitted, 0, far)
        # .relr.dyn never shrinks, so the loop ends.
        while latest.relr_size > latest.synthetic[Synthetic.RELR].size:
            latest = attempt(permitted, latest.relr_size, far)
        return latest

    everything = np.full(len(code.type), options.relax)
    # A constant that is known not to fit in two instructions is not worth a retreat.
    too_large = code.constant & ~r.SIGNED_32.holds(redirection.relocs.value[: len(everything)])
    first = latest = to_blame = converge(
        Permitted(everything & ~(too_large & (sections.layouts.bits == 64)), everything)
    )
    # What only a retreat runs into, such as a GOT that the script discards, is not the user's fault.
    with suppress(LarchError):
        for retreats in range(MAX_RETREATS + 1):
            if latest.succeeded or not any(mask.any() for mask in latest.permitted):
                break
            less = _less(len(sections), code, latest) if retreats < MAX_RETREATS else None
            latest = converge(less or Permitted(everything & False, everything & False))
            to_blame = latest if latest.permitted.deletions.all() else to_blame
    if latest.succeeded:
        # Leaving a constant in the GOT loses nothing: it was too wide to build.
        held_back = ~latest.permitted.deletions | ~latest.permitted.transitions & ~code.constant
        notes = _retreat_note(sections, symbols, first) if latest is not first and held_back.any() else []
        return latest._replace(warnings=latest.warnings + notes)
    raise LarchError(to_blame.errors + overflow_errors(sections, symbols, to_blame.fixups))


def _retreat_note(sections: InputSections, symbols: GlobalSymbols, failed: Attempt) -> list[Diagnostic]:
    cause = (failed.errors or overflow_errors(sections, symbols, failed.fixups))[0]
    message = "some code is left unrelaxed, since relaxing all of it would have failed here"
    return [Diagnostic(cause.place, message, (f"  {cause.message}",), severity="note")]


def _less(section_count: int, code: Code, failed: Attempt) -> Permitted | None:
    """Gives up the transitions that overflowed, or else the deletions in the sections at fault."""
    relocs, rows, permitted = failed.relaxed.relocs, slice(len(code.type)), failed.permitted
    at_fault = mask_of(len(relocs.type), failed.overflows)[rows] & _IS_OPTIONAL[failed.transitions]
    if at_fault.any():
        symbols = relocs.symbol[rows]
        return permitted._replace(transitions=permitted.transitions & ~np.isin(symbols, symbols[at_fault]))
    ends = join([relocs.section[failed.overflows], relocs.target[failed.overflows]])
    involved = mask_of(section_count, ends)[relocs.section[rows]] & permitted.deletions
    return (
        permitted._replace(deletions=permitted.deletions & ~involved)
        if (involved & code.marked).any()
        else None
    )
