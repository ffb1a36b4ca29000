"""Branch islands. The programs are sparse: a script puts small sections far apart."""

import json
import random

import pytest

import larch_relax
from larch_relax.objects.decode import branch_distance
from tests.linker.linking import EXIT, START, failure, link, obj, script
from tests.tools import TRIPLE, run

MIB = 1 << 20
BASE = 0x1000000
CALLER = f"{START}bl far{EXIT}b _start"
FAR = ".globl far\nfar: ori $a0, $zero, 42\nret"


def source(**sections):
    return "".join(f'.section .{name},"ax"\n{code}\n' for name, code in sections.items())


def spread(folder, base=BASE, **mebibytes):
    """One output section for each name, that far from the base."""
    lines = [f".{name} {base + int(at * MIB):#x} : {{ *(.{name}*) }}" for name, at in mebibytes.items()]
    return script(folder, "SECTIONS {\n" + "\n".join(lines) + "\n}")


def islands(output):
    return [(island.output, island.symbol) for island in output.result.report.islands()]


def bridge(folder, middle, *options, caller=CALLER, **others):
    """Only an island behind `middle` can join the two ends."""
    code = source(a=caller, mid=middle, z=FAR, **others)
    return link(code, options=[*spread(folder, a=0, mid=100, z=200), *options])


def jump_at(output, address):
    return address + int(branch_distance(int.from_bytes(output.read(address, 4), "little")))


@pytest.mark.parametrize("options", [[], ["--no-relax"], ["-pie", "--no-dynamic-linker"], ["-q"], ["-s"]])
def test_chains_of_several_hops_run_both_ways(options, tmp_path):
    code = source(
        a=f"{START}la.pcrel $a1, 1f\nbl far\n1:{EXIT}back: addi.w $a0, $a0, 2\njr $a1",
        **dict.fromkeys("bcd", "ret"),
        z="far: ori $a0, $zero, 40\nb back",
    )
    output = link(code, options=[*spread(tmp_path, a=0, b=100, c=200, d=300, z=400), *options])
    assert sorted(islands(output)) == [(f".{name}", to) for name in "bcd" for to in ("back", "far")]
    assert output.exit_status(tmp_path) == 42


def test_a_chain_takes_the_fewest_hops_and_callers_share_it(tmp_path):
    code = source(a=CALLER + "\nbl far\nb far", b="bl far\nret", c="b far", d="b far", z=FAR)
    output = link(code, options=spread(tmp_path, a=0, b=60, c=120, d=180, z=240))
    [island] = output.result.report.islands()
    assert island == (output.address("far.island"), ".c", "far", output.address("far"), 4)
    assert output.exit_status(tmp_path) == 42


def test_addends_and_local_targets_get_islands_of_their_own(tmp_path):
    caller = f"{START}move $a0, $zero\nbl far\nbl far + 4\nbl .Lten\nbl .z + 4{EXIT}"
    code = source(a=caller, mid="ret", z="far: addi.w $a0, $a0, 1\n.Lten: addi.w $a0, $a0, 10\nret")
    output = link(code, options=spread(tmp_path, a=0, mid=100, z=200))
    assert [island.calls for island in output.result.report.islands()] == [1, 3]
    assert output.exit_status(tmp_path) == 41


@pytest.mark.parametrize(("distance", "count"), [(128 * MIB - 4, 0), (128 * MIB, 1)])
def test_forward_reach_is_exact(distance, count, tmp_path):
    output = link(source(a=CALLER, z=FAR), options=spread(tmp_path, a=0, z=distance / MIB))
    assert len(islands(output)) == count
    assert output.exit_status(tmp_path) == 42


@pytest.mark.parametrize(("distance", "count"), [(128 * MIB, 0), (128 * MIB + 4, 1)])
def test_backward_reach_is_exact(distance, count, tmp_path):
    output = link(source(a=CALLER, z=FAR), options=spread(tmp_path, z=0, a=distance / MIB))
    assert len(islands(output)) == count
    assert output.exit_status(tmp_path) == 42


def test_an_absolute_target_at_a_kernel_address(tmp_path):
    base = 0x9000000000000000
    options = [*spread(tmp_path, base, a=0, mid=100), f"--defsym=far={base + 200 * MIB:#x}"]
    output = link(source(a=CALLER, mid="ret"), options=options)
    assert jump_at(output, jump_at(output, base)) == base + 200 * MIB


@pytest.mark.parametrize("places", [(16, 116, 216), (2000, 2100, 2200), (4000, 10, 100), (100, 4090, 4000)])
def test_la32_addresses_wrap(places, tmp_path):
    options = spread(
        tmp_path, 0, **dict(sorted(zip(("a", "mid", "z"), places, strict=True), key=lambda pair: pair[1]))
    )
    code = obj(source(a=CALLER, mid="ret", z=FAR), abi="ilp32s")
    output = link(code, options=options)
    [island] = output.result.report.islands()
    assert jump_at(output, output.address("_start")) % 2**32 == island.address
    assert jump_at(output, island.address) % 2**32 == output.address("far")


def test_a_call36_stays_long_beside_an_island(tmp_path):
    output = bridge(tmp_path, "ret", caller=f"{START}call36 far\nbl far\ncall36 near{EXIT}near: ret")
    assert output.mnemonics(".a", 4) == ["pcaddu18i", "jirl", "bl", "bl"]
    assert output.result.report.far_calls == 1
    assert output.exit_status(tmp_path) == 42


def test_a_call_that_only_relaxation_puts_out_of_reach_takes_no_island(tmp_path):
    code = source(a=f"{START}call36 1f\n1: bl far{EXIT}ret", z=FAR)
    output = link(code, options=spread(tmp_path, a=0, z=128 + 4 / MIB))
    assert (islands(output), output.mnemonics(".a", 3)) == ([], ["pcaddu18i", "jirl", "bl"])


STOPS = ["ret", "b _start", "tail36 $t0, _start", "ertn", "ret\n.p2align 6", "ret\n.fill 999, 4, 0x03400000"]
DATA = [".space 64", 'ret\n.asciz "text"', "ret\n.word -1"]
FALLS = [
    "addi.d $a0, $a0, 1",
    "addi.d $a0, $a0, 1\n.p2align 6",
    "nop",
    "1: beqz $a0, 1b",
    "beqz $a0, 1f\nret\n1:",
    "b 1f\nret\n1: nop\nnop",
    "la.pcrel $t0, 1f\njr $t0\n1: nop",
    ".word 0x40000880\nret",  # beqz $a0, . + 8
    ".word 0x50000800\nret\nnop",  # b . + 8
    ".word 0x58000885\nret",  # beq $a0, $a1, . + 8
]


@pytest.mark.parametrize("middle", STOPS + DATA)
def test_an_island_may_follow(middle, tmp_path):
    assert bridge(tmp_path, middle).exit_status(tmp_path) == 42


@pytest.mark.parametrize("middle", FALLS)
def test_no_island_follows_code_that_runs_on(middle, tmp_path):
    with pytest.raises(larch_relax.LarchError, match=r"against `far` is out of range.*-mcmodel=medium"):
        bridge(tmp_path, middle)


def test_code_runs_on_through_empty_sections_and_nops(tmp_path):
    pieces = {"mid0": "ret", "mid1": "on: addi.w $a0, $a0, 1", "mid2": "", "mid3": "nop", "mid4": "ret"}
    output = bridge(tmp_path, "ret", caller=f"{START}bl far\nbl on{EXIT}", **pieces)
    assert output.mnemonics(".mid") == ["ret", "ret", "addi.w", "nop", "ret", "b"]
    assert output.exit_status(tmp_path) == 43


def function(name, code):
    return f".type {name}, @function\n{name}: {code}\n.size {name}, . - {name}"


def test_a_last_call_may_come_back_after_all(tmp_path):
    code = source(
        a=f"{START}bl far\nbl on{EXIT}leaf: ret",
        mid0=function("on", "move $s0, $ra\nbl leaf"),
        mid1=".p2align 7\naddi.w $a0, $a0, 1\njr $s0\nmove $a0, $zero",
        z=FAR,
    )
    output = link(code, options=spread(tmp_path, a=0, mid=100, z=200))
    assert output.address("far.island") == output.address("on") + 12
    assert output.exit_status(tmp_path) == 43


def test_a_pointer_to_the_end_of_a_section_still_leads_to_the_next(tmp_path):
    code = source(
        a=f"{START}bl far\nla.pcrel $t0, end\njirl $ra, $t0, 0{EXIT}",
        mid0=function("f", "ret") + "\nend:",
        mid1="addi.w $a0, $a0, 1\nret\nmove $a0, $zero",
        z=FAR,
    )
    output = link(code, options=spread(tmp_path, a=0, mid=100, z=200))
    assert output.address("far.island") == output.address("end") + 4
    assert output.exit_status(tmp_path) == 43


def test_a_host_that_stops_is_preferred_to_one_that_ends_in_a_call(tmp_path):
    code = source(a=CALLER, b=function("f", "bl f"), c=function("g", "ret") + "\n.space 1 << 17", z=FAR)
    assert islands(link(code, options=spread(tmp_path, a=0, b=80, c=120, z=200))) == [(".c", "far")]


def test_no_island_parts_a_conditional_branch_from_its_target(tmp_path):
    near = ".section .text.a\nbeq $a0, $a1, edge\nret\n.section .text.b\n.space 0x1fff4\nedge: ret"
    rules = ".a 0x1000000 : { *(.a) } .text 0x7000000 : { *(.text.*) } .z 0xd000000 : { *(.z) }"
    code = source(z=CALLER, a=FAR) + near
    output = link(code, options=script(tmp_path, f"SECTIONS {{ {rules} }}"))
    assert output.address("far.island") == output.address("edge") + 4


@pytest.mark.parametrize("name", ["init", "fini"])
def test_init_and_fini_use_islands_but_hold_none(name, tmp_path):
    pieces = [source(**{name: code}) for code in (function("f", "ret"), "ret")]
    ends = source(a=CALLER, z=FAR)
    assert "-mcmodel=medium" in failure(ends, *pieces, options=spread(tmp_path, a=0, **{name: 100}, z=200))
    code = source(**{name: CALLER}, mid="ret", z=FAR)
    assert link(code, options=spread(tmp_path, **{name: 0}, mid=100, z=200)).exit_status(tmp_path) == 42


def firmware(folder, middle):
    return script(
        folder,
        f"""MEMORY {{
          low : ORIGIN = 16M, LENGTH = 1M
          tiny : ORIGIN = 110M, LENGTH = 4
          mid : ORIGIN = 116M, LENGTH = 1M
          high : ORIGIN = 216M, LENGTH = 1M
        }}
        SECTIONS {{ .a : {{ *(.a) }} > low
          {middle}
          .z : {{ *(.z) }} > high }}""",
    )


@pytest.mark.parametrize(
    "middle",
    [
        ".mid : { first = .; KEEP(*(.mid*)) last = .; } > mid",
        ".mid : { *(.mid*) . = 0x8; } > mid",
        ".mid : { *(.mid*) } > mid AT> low",
        ".init.text : { *(.mid*) } > mid",
        "OVERLAY 116M : { .one { *(.mid0) } .two { *(.mid1) } } > mid",
        ".one 116M : { *(.mid0) } .two 116M : AT(117M) { *(.mid1) }",
    ],
)
def test_no_island_goes_into_a_table_or_into_code_that_may_be_absent(middle, tmp_path):
    code = source(a=CALLER, mid0="b _start", mid1="b _start", z=FAR)
    assert "-mcmodel=medium" in failure(code, options=firmware(tmp_path, middle), verify=False)


def test_no_island_goes_between_start_and_stop_of_a_table(tmp_path):
    code = (
        source(a=CALLER, z=FAR) + '.section table,"ax"\nb _start\n.data\n.dword __start_table, __stop_table'
    )
    assert "-mcmodel=medium" in failure(code, options=firmware(tmp_path, "table : { *(table) } > mid"))


def test_an_island_keeps_out_of_brackets_if_it_can(tmp_path):
    code = source(a=CALLER, z=FAR, mid=function("f", "ret"), text="ret")
    options = firmware(tmp_path, ".mid : { first = .; *(.mid) last = .; *(.text) } > mid")
    output = link(code, options=options)
    assert output.address("first") + 4 == output.address("last") < output.address("far.island")


def test_an_island_of_copied_code_is_copied_with_it(tmp_path):
    code = source(a=START + "ret", mid=function("f", "b far"), z=FAR)
    rules = """.a 16M : { *(.a) } .mid 88M : AT(17M) { first = .; *(.mid) last = .; } .z 216M : { *(.z) }"""
    output = link(code, options=script(tmp_path, f"SECTIONS {{ {rules} }}"))
    assert output.address("first") < output.address("far.island") < output.address("last")


def test_each_overlay_has_its_own_islands(tmp_path):
    one, two = function("f", "bl far\nnop\nret"), function("g", "nop\nbl far\nret")
    code = source(a=START + "ret", mid0=one, mid1=two, z=FAR)
    overlay = "OVERLAY 88M : AT(17M) { .one { *(.mid0) } .two { *(.mid1) } }"
    rules = f".a 16M : {{ *(.a) }} {overlay} .z 216M + 4 : AT(216M) {{ *(.z) }}"
    output = link(code, options=script(tmp_path, f"SECTIONS {{ {rules} }}"))
    assert islands(output) == [(".one", "far"), (".two", "far")]


def test_a_region_with_no_room_for_an_island_overflows(tmp_path):
    code = source(a=CALLER, mid=".space 1 << 20", z=FAR)
    assert "overflows by 4 bytes" in failure(code, options=firmware(tmp_path, ".mid : { *(.mid) } > mid"))


@pytest.mark.parametrize(
    "middle",
    [
        ".full : { *(.mid0) } > tiny .mid : { *(.mid1) } > mid",
        ".mid : { *(.mid0) . = 4; *(.mid1) } > mid",
        ".full 110M : { *(.mid0) } .mid 110M + 4 : { *(.mid1) }",
        '.mid : { *(.mid0) ASSERT(. % 8 == 4, "moved"); *(.mid1) } > mid',
    ],
)
def test_an_island_goes_where_there_is_room(middle, tmp_path):
    code = source(a=CALLER, mid0=function("f", "ret"), mid1=function("g", "ret"), z=FAR)
    output = link(code, options=firmware(tmp_path, middle))
    assert output.address("far.island") == output.address("g") + 4
    assert output.exit_status(tmp_path) == 42


@pytest.mark.parametrize(("caller", "target"), [(0, 200), (200, 0)])
def test_an_island_keeps_out_of_a_file_s_small_sections_if_it_can(caller, target, tmp_path):
    slots = source(**{f"text.{n}": f"slot{n}: ori $a0, $zero, {n}\nret" for n in range(4)})
    code = source(a=f"{START}bl far\nla.pcrel $t0, slot0\njirl $ra, $t0, 16{EXIT}b _start", z=FAR)
    places = sorted({"a": caller, "text": 100, "z": target}.items(), key=lambda pair: pair[1])
    output = link(code + slots, options=spread(tmp_path, **dict(places)))
    assert output.address("far.island") == output.address("slot3") + 8
    assert output.exit_status(tmp_path) == 2


def test_subalign_cannot_put_an_island_off_its_boundary(tmp_path):
    code = source(a=CALLER, z=FAR, **{"text.0": "ret", "text.1": "ret\n.byte 1"})
    output = link(code, options=firmware(tmp_path, ".text : SUBALIGN(1) { *(.text.*) } > mid"))
    assert output.exit_status(tmp_path) == 42


def test_a_section_too_large_to_cross_is_refused(tmp_path):
    """NOBITS, so that the test needs no memory for it."""
    code = source(text=CALLER, **{"text.far": FAR}) + '.section .text.big,"ax",@nobits\n.space 129 << 20'
    options = script(tmp_path, "SECTIONS { .text 16M : { *(.text) *(.text.big) *(.text.far) } }")
    assert "-mcmodel=medium" in failure(code, options=options)


def test_the_plt_and_the_iplt_are_reached_through_islands(tmp_path):
    ifunc = ".type chosen, @gnu_indirect_function\nchosen: ret"
    rules = ".plt 1M : { *(.plt) *(.iplt) } .mid 100M : { *(.mid) } .z 200M : { *(.z) }"
    code = source(mid="ret", z=f"bl imported\nb chosen\n{ifunc}")
    output = link(code, options=["-shared", *script(tmp_path, f"SECTIONS {{ {rules} }}")])
    found = {island.symbol: island.jumps_to - MIB for island in output.result.report.islands()}
    assert found == {"imported": 32, "chosen": 48}


def test_emitted_relocations_describe_each_hop(tmp_path):
    code = source(a=f"{START}b far + 4", b="ret", c="ret", z=FAR)
    output = link(code, options=[*spread(tmp_path, a=0, b=100, c=200, z=300), "-q"])
    assert [output.relocations(f".rela.{name}") for name in "abc"] == [
        [(BASE, "B26", "", 4)],
        [(BASE + 100 * MIB + 4, "B26", "", 4)],
        [(BASE + 200 * MIB + 4, "B26", "far", 4)],
    ]
    listing = run(f"{TRIPLE}-readelf", "-rW", write(tmp_path, output)).stdout
    assert ".b + 4" in listing
    assert ".c + 4" in listing


def write(folder, output):
    (folder / "program").write_bytes(output.image)
    return folder / "program"


def test_symbols_map_and_report_name_islands(tmp_path):
    caller = f"{START}bl far\nbl far + 4\ncall36 1f\n1:{EXIT}"
    output = bridge(
        tmp_path, "ret", "--gc-sections", "--print-gc-sections", caller=caller + "b kept", mid1="kept: ret"
    )
    symbol = output.symbols()["far+0x4.island"]
    assert (symbol["st_info"]["type"], symbol["st_info"]["bind"], symbol["st_size"]) == (
        "STT_FUNC",
        "STB_LOCAL",
        4,
    )
    assert ".mid" in output.result.listing
    assert "\n .islands " in output.result.link_map
    assert f"{symbol['st_value']:x}" in next(
        line for line in output.result.link_map.splitlines() if "far+0x4.island" in line
    )
    report = output.result.report
    assert "Branch islands: 2 in 8 bytes, for 2 far calls." in report.summary()
    document = json.loads(report.to_json())
    assert (document["version"], document["totals"]["island_bytes"]) == (1, 8)
    assert [island["symbol"] for island in document["islands"]] == ["far", "far+0x4"]
    assert [each["other_bytes"] for each in document["outputs"]] == [0, 8, 0]
    assert (
        sum(each["deleted_bytes"] for each in document["outputs"]) == document["totals"]["deleted_bytes"] == 4
    )


@pytest.mark.parametrize("options", [[], ["-x"]])
def test_the_verifier_follows_chains_and_finds_a_wrong_hop(options, tmp_path):
    objects = [obj(source(a=CALLER, b=".globl b\nb: ret", c=".globl c\nc: ret", z=FAR))]
    output = link(*objects, options=[*spread(tmp_path, a=0, b=100, c=200, z=300), *options])
    assert larch_relax.check_linked(output.image, objects).findings == []
    for island in output.result.report.islands():
        [offset] = output.elf.address_offsets(island.address)
        # Another distance, and `bl` for `b`.
        for byte, bit in ((1, 0x04), (3, 0x04)):
            image = bytearray(output.image)
            image[offset + byte] ^= bit
            assert [each.kind for each in larch_relax.check_linked(bytes(image), objects).findings] == [
                "wrong-target"
            ]


def test_the_verifier_finds_an_island_that_code_runs_into(tmp_path):
    output = bridge(tmp_path, ".globl f\nf: ret")
    image, [offset] = bytearray(output.image), output.elf.address_offsets(output.address("f"))
    image[offset : offset + 4] = (0x02C00484).to_bytes(4, "little")
    objects = [obj(source(a=CALLER, mid=".globl f\nf: addi.d $a0, $a0, 1", z=FAR))]
    assert [each.kind for each in larch_relax.check_linked(bytes(image), objects).findings] == [
        "misplaced-island"
    ]


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_settle_and_run(seed, tmp_path):
    """Sections stand near multiples of a branch's reach, so that pools and deletions move calls across it."""
    rng, count, places = random.Random(seed), 400, {}
    for number in range(7):
        places[f"s{number}_"] = number * 64 + rng.randrange(-64, 64) * 16 / MIB
    order, pieces = rng.sample(range(count), count), []
    for this, following in zip(order, [*order[1:], "end"], strict=True):
        jump = rng.choice(["b", "b", "tail36 $t0,"])
        body = f".p2align {rng.randrange(2, 6)}\n" + function(
            f"f{this}", f"addi.w $a0, $a0, 1\nla.pcrel $t1, f{rng.randrange(count)}\n{jump} f{following}"
        )
        pieces.append(source(**{f"{rng.choice(list(places))}{this}": body}))
    start = source(s0_=f"{START}move $a0, $zero\nb f{order[0]}\nfend:{EXIT}")
    output = link(start + "".join(pieces), options=spread(tmp_path, **places))
    assert output.result.report.far_calls > 50
    assert output.exit_status(tmp_path) == count % 256
