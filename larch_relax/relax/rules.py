"""The rules that shorten code: when each applies, and what it leaves."""

from collections.abc import Callable

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.fields import Number
from larch_relax.arch.opcodes import RA, TP, ZERO, rd, rj, with_rj
from larch_relax.arch.relocations import Reach, Reloc
from larch_relax.columns import Column, Mask
from larch_relax.relax.code import DELETE, Step
from larch_relax.relax.types import TP_OFFSET_14
from larch_relax.tuples import NamedTuple


class Facts(NamedTuple):
    """Of each site, in one layout."""

    target: Column
    distance: Column
    """From the site's first instruction."""
    flexible: Mask
    """What a pattern knows beforehand of its sites; see each one's rules."""
    margin: int
    """How far inside its range a distance must be."""


class Rule(NamedTuple):
    name: str
    description: str
    steps: tuple[Step, ...]
    applies: Callable[[Facts], Mask]
    reach: Reach | None = None

    @property
    def deletions(self) -> int:
        return self.steps.count(DELETE)


def _within(reloc: Reloc) -> tuple[Callable[[Facts], Mask], Reach]:
    assert reloc.reach is not None
    low, high, multiple = reloc.reach
    return lambda facts: Reach(low + facts.margin, high - facts.margin, multiple).holds(
        facts.distance
    ), reloc.reach


def _between(low: int, high: int, multiple: int = 1) -> Callable[[Facts], Mask]:
    return lambda facts: Reach(low, high, multiple).holds(facts.target)


def _anywhere(facts: Facts) -> Mask:
    return np.ones(len(facts.target), bool)


def to_pcaddi(name: str, reloc: Reloc) -> Rule:
    # pcalau12i + addi -> pcaddi
    steps = Step(reloc, lambda word, _: op.PCADDI(rd(word))), DELETE
    return Rule(name, "reach within 2 MiB with one pcaddi", steps, *_within(reloc))


PAIR_TO_PCADDI = to_pcaddi("pair-to-pcaddi", r.PCREL20_S2)

# pcalau12i + addi 0 -> pcalau12i
PAIR_TO_PAGE = Rule(
    name="pair-to-page",
    description="reach the start of a page with one pcalau12i",
    steps=(Step(r.PCALA_HI20), DELETE),
    applies=lambda facts: (facts.target & 0xFFF == 0) & (facts.margin == 0),
)

# pcaddu18i + jirl -> bl or b
CALL_TO_BRANCH = Rule(
    "call-to-branch",
    "call within 128 MiB with one bl or b",
    (Step(r.B26, lambda _, jirl: np.where(rd(jirl) == RA, op.BL(), op.B())), DELETE),
    *_within(r.B26),
)

# lu12i.w 0 + jirl -> jirl from $zero
SHORT_NULL_CALL = Rule(
    name="short-null-call",
    description="call address 0 with one jirl",
    steps=(Step(r.NONE, lambda _, jirl: op.JIRL(rd(jirl), ZERO)), DELETE),
    applies=_anywhere,
)

DROP_SPARE = Rule("drop-spare", "delete an instruction that a TLS transition freed", (DELETE,), _anywhere)

# lu12i.w + add.d $tp + ld -> ld from $tp. The halves may stand apart, so each has its own rule;
# they agree because each range is a whole number of values of the upper half.
_NEAR_TP = _between(-0x800, 0x7FF)
_WORDS_FROM_TP = _between(0, 0x77FF, multiple=4)
_SCALED_FORMS = {op.LD_W: op.LDPTR_W, op.LD_D: op.LDPTR_D, op.ST_W: op.STPTR_W, op.ST_D: op.STPTR_D}


def has_scaled_form(word: Number) -> Number:
    return np.any([old.matches(word) for old in _SCALED_FORMS], axis=0)


def _scaled_from_tp(word: Number, _: Number) -> Number:
    return sum(old.matches(word) * new(rd(word), TP) for old, new in _SCALED_FORMS.items())


def _is_scalable(facts: Facts) -> Mask:
    return _WORDS_FROM_TP(facts) & facts.flexible


_NEAR = "address thread-local data within 2 KiB of $tp"
_SCALED = "reach thread-local words with ldptr or stptr"
TP_SETUP_RULES = (
    Rule("tls-near-tp", _NEAR, (DELETE,), _NEAR_TP),
    Rule("tls-ldptr", _SCALED, (DELETE,), _is_scalable),
)
TP_ACCESS_RULES = (
    Rule("tls-near-tp", _NEAR, (Step(r.TLS_LE_LO12_R, lambda word, _: with_rj(word, TP)),), _NEAR_TP),
    Rule("tls-ldptr", _SCALED, (Step(TP_OFFSET_14, _scaled_from_tp),), _is_scalable),
)

# lu12i.w + ori -> ori or addi.w from $zero, or lu12i.w alone.
_IS_SMALL, _IS_SMALL_NEGATIVE = _between(0, 0xFFF), _between(-0x800, -1)
_SMALL = "build a number of 12 bits with one instruction"
DROP_IF_SMALL = Rule("small-constant", _SMALL, (DELETE,), _IS_SMALL)
# The same conditions as the low half's, in the same order, so that the solver treats the halves alike.
CONSTANT_HIGH_RULES = (DROP_IF_SMALL, DROP_IF_SMALL._replace(applies=_IS_SMALL_NEGATIVE))


def constant_low_rules(low: Reloc) -> tuple[Rule, ...]:
    return (
        Rule("small-constant", _SMALL, (Step(low, lambda word, _: op.ORI(rd(word), ZERO)),), _IS_SMALL),
        Rule(
            name="small-constant",
            description=_SMALL,
            steps=(Step(low, lambda word, _: op.ADDI_W(rd(word), ZERO)),),
            applies=_IS_SMALL_NEGATIVE,
        ),
        Rule(
            name="round-constant",
            description="build a multiple of 4096 with one lu12i.w",
            steps=(DELETE,),
            applies=lambda facts: (facts.target & 0xFFF == 0) & (facts.target != 0) & facts.flexible,
        ),
    )


def keeps_its_register(word: Number) -> Number:
    return rd(word) == rj(word)
