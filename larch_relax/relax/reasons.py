"""Why a site is left long."""

from enum import IntEnum, auto


class Reason(IntEnum):
    NONE = 0
    UNMARKED = auto()
    OTHER_INSTRUCTIONS = auto()
    ENTERED = auto()
    LINK_REGISTER = auto()
    PREEMPTIBLE = auto()
    NEEDS_ITS_SLOT = auto()
    OUT_OF_RANGE = auto()
    ODD_TARGET = auto()
    NO_STABLE_LAYOUT = auto()
    VALUE_TOO_LARGE = auto()
    HELD_BACK = auto()
    RELAXATION_OFF = auto()

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


DESCRIPTIONS = {
    Reason.UNMARKED: "the assembler did not mark it with R_LARCH_RELAX",
    Reason.OTHER_INSTRUCTIONS: "the instructions or registers are not those that a rule needs",
    Reason.ENTERED: "a branch leads to its second instruction",
    Reason.LINK_REGISTER: "the call links through a register that bl cannot use",
    Reason.PREEMPTIBLE: "another module may define the symbol at run time",
    Reason.NEEDS_ITS_SLOT: "the value cannot be built in place of the load",
    Reason.OUT_OF_RANGE: "the target is too far away for the short form",
    Reason.ODD_TARGET: "the distance to the target is not a multiple of 4",
    Reason.NO_STABLE_LAYOUT: "shortening it would move its target, or another site's, out of range",
    Reason.VALUE_TOO_LARGE: "the offset or constant does not fit the short form",
    Reason.HELD_BACK: "shortening it would put another reference out of reach, or break the script",
    Reason.RELAXATION_OFF: "--no-relax was given",
}
