"""The self-checking programs in fixtures/hazards, each of which some peer gets wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.linker.linking import START, Output, link, obj
from tests.tools import FIXTURES, TRIPLE, run

HAZARDS = FIXTURES / "hazards"
NAMES = sorted(path.stem for path in HAZARDS.glob("*.s") if "." not in path.stem)
ASSEMBLERS_FAULT = ("distance-as-constant", "fill-align", "odd-bytes-align", "org-after-relax")
PARTIAL = ("partial-link-align", "partial-link-local-refs")


def with_ours(path, relax):
    return obj(path.read_text(), relax=relax)


def with_llvm(path, relax):
    features = "-mattr=+d,+relax" if relax else "-mattr=+d"
    return run("llvm-mc-22", "-triple=loongarch64", features, "-filetype=obj", path, text=False).stdout


def object_for(name, assemble):
    first, second = assemble(HAZARDS / f"{name}.s", relax=True), HAZARDS / f"{name}.norelax.s"
    return link(first, assemble(second, relax=False), options="-r").image if second.exists() else first


@pytest.mark.parametrize("options", ["", "--no-relax"])
@pytest.mark.parametrize("name", NAMES)
def test_runs_right(name, options, tmp_path):
    assert link(object_for(name, with_ours), options=f"--eh-frame-hdr {options}").exit_status(tmp_path) == 0


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ASSEMBLERS_FAULT])
def test_objects_from_llvm_run_right_and_shrink(name, tmp_path):
    source = object_for(name, with_llvm)
    program = link(source, options="--eh-frame-hdr")
    assert program.exit_status(tmp_path) == 0
    is_left_long = name in ("call-link-register", "marked-load")
    assert any(total.name != "alignment" for total in program.result.report.totals.by_rule) != is_left_long


@pytest.mark.parametrize("linker", [f"{TRIPLE}-ld", "ld.lld-19", "ld.lld-22", "mold"])
@pytest.mark.parametrize("name", PARTIAL)
def test_partial_link_survives_any_final_linker(name, linker, tmp_path):
    (tmp_path / "joined.o").write_bytes(object_for(name, with_llvm))
    run(linker, "joined.o", "-o", "linked", cwd=tmp_path)
    assert Output((tmp_path / "linked").read_bytes()).exit_status(tmp_path) == 0


ITEMS = st.one_of(
    st.just(("instruction",)),
    st.just(("pair",)),
    st.tuples(st.just("align"), st.integers(3, 7), st.sampled_from([0, 0, 4, 8, 11, 20, 60])),
)


@settings(max_examples=60)
@given(
    files=st.lists(st.lists(ITEMS, max_size=12), min_size=1, max_size=3),
    encoding=st.sampled_from(["plain", "packed"]),
    options=st.sampled_from(["", "--no-relax"]),
)
def test_every_boundary_holds_and_every_other_instruction_survives(files, encoding, options):
    sources, breaks, aligns = [], 0, []
    for items in files:
        lines = [] if sources else [START]
        for kind, *operands in items:
            if kind == "align":
                power, limit = operands
                label = f"at{len(aligns)}"
                lines.append(
                    f"before_{label}: .p2align {power}" + (f",,{limit}" if limit else "") + f"\n{label}:"
                )
                aligns.append((label, 1 << power, limit))
            else:
                lines.append("la.pcrel $t0, _start\n" * (kind == "pair") + f"break {breaks}")
                breaks += 1
        sources.append("\n".join([*lines, "ret"]))
    program = link(*sources, options=options, align_encoding=encoding)
    assert [int(text.split()[1], 0) for text in program.code() if "break" in text] == list(range(breaks))
    for label, boundary, limit in aligns:
        start = program.address(f"before_{label}")
        needed = -start % boundary
        assert program.address(label) - start == (0 if 0 < limit < needed else needed)
