"""The outcome of verifying a link."""

from enum import IntEnum

from larch_relax.objects.findings import Finding
from larch_relax.tuples import NamedTuple


class Verdict(IntEnum):
    """Of a section or a reference. From NOT_FOUND on, each is a reason why it was not verified."""

    RIGHT = 0
    WRONG = 1
    NOT_FOUND = 2
    OTHER_COPY = 3
    MERGED = 4
    UNWIND = 5
    NO_CONTENTS = 6
    OUT_OF_STEP = 7
    TARGET_UNKNOWN = 8
    UNDEFINED_WEAK = 9
    ODD_SEQUENCE = 10
    ODD_TYPE = 11
    DIFFERS = 12


REASONS = {
    Verdict.NOT_FOUND: "discarded, or no symbol or reference leads there",
    Verdict.OTHER_COPY: "the program has the definition of another of these objects",
    Verdict.DIFFERS: "different from the program's definition, which may come from a file that was not given",
    Verdict.MERGED: "merged strings and constants, compared only where they are referred to",
    Verdict.UNWIND: "unwind records that were dropped or rewritten",
    Verdict.NO_CONTENTS: "the program keeps no contents for them",
    Verdict.OUT_OF_STEP: "the bytes could not be lined up, as happens behind a finding",
    Verdict.TARGET_UNKNOWN: "the target's address is not known",
    Verdict.UNDEFINED_WEAK: "the target is an undefined weak symbol",
    Verdict.ODD_SEQUENCE: "part of an address, or an instruction that is not modelled",
    Verdict.ODD_TYPE: "a relocation type that is not modelled",
}


class Verified(NamedTuple):
    """`bytes` are those of the objects. `shortened` counts the sequences that lost instructions."""

    sections: int
    bytes: int
    references: int
    boundaries: int
    shortened: int


class Unverified(NamedTuple):
    reason: str
    bytes: int
    references: int
    examples: tuple[str, ...]


class LinkCheck(NamedTuple):
    """`unused_members` counts the archive members that show no sign of being in the link.

    `tables` names the linker's own tables that were checked. `warnings` do not fail a check.
    """

    findings: list[Finding]
    verified: Verified
    unverified: list[Unverified]
    objects: int
    unused_members: int
    tables: tuple[str, ...] = ()
    warnings: tuple[Finding, ...] = ()
