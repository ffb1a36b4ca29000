"""Sequences packed together in one register, where it is hardest to tell which instructions went."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from larch_relax import check_linked, link
from tests.inspect.programs import link_with, save, text

DATA = """
.data; .p2align 3; near: .dword 0; .space 0x300000; .p2align 12; page: .dword 0; beyond: .dword 0
.section .tbss, "awT", @nobits; .p2align 12; .globl t0, t1, t2, t3
t0: .zero 0x900; t1: .zero 0x700; t2: .zero 0x9008; t3: .zero 8
.weak absent
"""
CONSTANT = "--defsym=small=42"
VARIABLES = st.sampled_from(["t0", "t1", "t2", "t3"])
PLACES = st.sampled_from(["near", "page", "beyond", "_start"])
FILLERS = st.sampled_from([
    "nop", "addi.d $a0, $a0, 8", "addi.d $a0, $a0, 0", "ld.d $a0, $a0, 0", "ori $a0, $a0, 0",
    "lu12i.w $a0, 0", "add.d $a0, $a0, $tp", "ret", "b _start", "bl _start", "", "",
])  # fmt: skip
FROM_TP = """lu12i.w $a0, %le_hi20_r({0}); {1}
add.d $a0, $a0, $tp, %le_add_r({0}); {2}
ld.d $a0, $a0, %le_lo12_r({0})"""
STATEMENTS = st.one_of(
    FILLERS,
    st.builds("la.{} $a0, {}".format, st.sampled_from(["pcrel", "got"]), PLACES),
    st.builds("la.got $a0, {}".format, st.sampled_from(["absent", "small"])),
    st.builds("la.tls.{} $a0, {}".format, st.sampled_from(["le", "ie", "desc"]), VARIABLES),
    st.builds(FROM_TP.format, VARIABLES, FILLERS, FILLERS),
    st.sampled_from(["call36 _start", "tail36 $a0, _start", ".p2align 3", ".p2align 4", ".p2align 5"]),
)
PROGRAMS = st.lists(STATEMENTS, min_size=1, max_size=30)


def program(statements):
    """A label between any two statements shows where the check thinks that each of them is."""
    code = "\n".join(f".L{number}: {statement}" for number, statement in enumerate(statements))
    labels = ", ".join(f".L{number}" for number in range(len(statements)))
    return text(f".globl _start, labels; _start: {code}; break 1\n.data; labels: .dword {labels}\n{DATA}")


@settings(max_examples=100)
@given(PROGRAMS, st.sampled_from([[], ["--no-relax"], ["-pie"]]))
def test_our_links(statements, options):
    source = program(statements)
    result = check_linked(link([source], options=[*options, CONSTANT]).image, source)
    assert result.findings == []
    assert result.verified.sections == 2


@pytest.mark.parametrize("peer", ["gnu", "lld", "mold"])
@settings(max_examples=25)
@given(PROGRAMS)
def test_links_of_peers(tmp_path, peer, statements):
    source = save(tmp_path / "a.o", program(statements))
    assert check_linked(link_with(peer, tmp_path / "a", "-static", CONSTANT, source), source).findings == []
