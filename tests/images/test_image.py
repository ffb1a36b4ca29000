"""Memory images, against objcopy where it has the format."""

import random

import pytest
from click.testing import CliRunner

import larch_relax
from larch_relax import LarchError, image
from larch_relax.cli.main import main
from larch_relax.images.options import FORMATS
from tests.linker.linking import START, failure, link, obj, script
from tests.tools import TRIPLE, run

SOURCE = f"""{START} break 1
.section .rodata
.byte 1, 2, 3
.data
.byte 4, 5, 6, 7, 8
.bss
.space 64"""
TWO_MEMORIES = "-Ttext=0x1c000000 -Tdata=0"


def program(options=TWO_MEMORIES, source=SOURCE):
    return link(source, options=options).image


def command(*arguments):
    return CliRunner().invoke(main, ["image", *map(str, arguments)], catch_exceptions=False)


def random_case(seed, folder):
    """A program of sections with any sizes and load addresses, and options for both tools."""
    chance = random.Random(seed)
    bits, form = chance.choice([32, 64]), ("binary", "ihex", "srec", "verilog")[seed % 4]
    width = chance.choice([1, 2, 4, 8, 16]) if form == "verilog" else 1
    bases = [0, 0xFF00, 0xFFF000, 0x1C00FFC0, 0x80000000] + [0xFFFFFFFF80000000] * (bits == 64)
    address = base = chance.choice(bases)
    names, source, rules = [".code", ".rodata", ".table", ".table.more"], [], []
    for name in chance.sample(names, 4):
        size = width * chance.choice([1, 3, 16, 17, 1000])
        source += [f'.section {name}, "a"', ".byte " + ",".join(map(str, chance.randbytes(size)))]
        runs_at = chance.choice([address, 0x40000000 + address - base])
        rules.append(f"{name} {runs_at:#x} : AT({address:#x}) {{ *({name}) }}")
        address += size + width * chance.choice([0, 0, 1, 20, 9000])
    options = [*script(folder, f"SECTIONS {{ {' '.join(rules)} }}"), f"-e{base:#x}"]
    objects = [obj("\n".join(source), abi="lp64d" if bits == 64 else "ilp32s")]
    larch_relax.link(objects, options=options, output=folder / "program")
    arguments = ["-O", form, *[f"--verilog-data-width={width}"] * (width > 1)]
    arguments += chance.choice([[], [], ["-j", ".code"], ["-R", ".rodata"], ["-j", ".*a*", "-j", "!.table"]])
    arguments += chance.choice([[], ["--gap-fill", "0xa5"]]) + chance.choice(
        [[], [f"--pad-to={address + 32:#x}"]]
    )
    return form, base, arguments


@pytest.mark.parametrize("seed", range(120))
def test_agrees_with_objcopy(seed, tmp_path):
    form, base, arguments = random_case(seed, tmp_path)
    run(f"{TRIPLE}-objcopy", *arguments, "program", "theirs", cwd=tmp_path)
    assert command(tmp_path / "program", *arguments, "-o", tmp_path / "ours").exit_code == 0
    if form == "ihex" and base < 1 << 20:
        # objcopy has segment records there, so let it spell ours its own way.
        run(f"{TRIPLE}-objcopy", "-I", "ihex", "-O", "srec", "ours", cwd=tmp_path)
        run(f"{TRIPLE}-objcopy", "-I", "ihex", "-O", "srec", "theirs", cwd=tmp_path)
        form = "srec"
    ours, theirs = ((tmp_path / name).read_bytes() for name in ("ours", "theirs"))
    if form == "srec":
        # The header names the file.
        ours, theirs = ours.partition(b"\n")[2], theirs.partition(b"\n")[2]
    assert ours == theirs


@pytest.mark.parametrize("linker", [f"{TRIPLE}-ld", "ld.lld-22", "mold"])
def test_load_addresses_of_any_linker(linker, tmp_path):
    (tmp_path / "a.o").write_bytes(obj(SOURCE))
    layout = "SECTIONS { .text 0x1c000000 : { *(.text .rodata) } .data 0x80 : AT(0x1c000020) { *(.data) } }"
    run(linker, "a.o", *(script(tmp_path, layout) if linker != "mold" else []), cwd=tmp_path)
    run(f"{TRIPLE}-objcopy", "-O", "verilog", "--change-addresses=-0x1000", "a.out", "theirs", cwd=tmp_path)
    ours = image(tmp_path / "a.out", "verilog", change_addresses=-0x1000)
    assert ours.data == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize(
    ("form", "options", "expected"),
    [
        ("hex", {}, "07060504\n00000008\n"),
        ("hex", {"word_bytes": 1}, "04\n05\n06\n07\n08\n"),
        ("hex", {"word_bytes": 8, "gap_fill": 0xFF}, "ffffff0807060504\n"),
        ("hex", {"pad_to": 12}, "07060504\n00000008\n00000000\n"),
        ("hex", {"change_addresses": 6}, "05040000\n00080706\n"),
        ("hex", {"change_addresses": 6, "pad_from": 0}, "00000000\n05040000\n00080706\n"),
        ("mif", {}, "00000111000001100000010100000100\n00000000000000000000000000001000\n"),
        ("coe", {"word_bytes": 2}, "memory_initialization_radix=16;\n"
                                   "memory_initialization_vector=\n0504,\n0706,\n0008;\n"),
        ("quartus-mif", {}, "DEPTH = 2;\nWIDTH = 32;\nADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\n"
                            "CONTENT\nBEGIN\n00000000 : 07060504;\n00000001 : 00000008;\nEND;\n"),
        ("verilog", {"word_bytes": 4, "change_addresses": 9}, "@00000002\r\n06050400 0807\r\n"),
    ],
)  # fmt: skip
def test_words(form, options, expected):
    assert image(program(), form, only=".data", **options).data.decode() == expected


def test_sections_that_share_a_word_are_written_once():
    text = image(program("-N -Ttext=0"), "verilog", word_bytes=4).data
    assert text.split() == [b"@00000000", b"002A0001", b"@00000001", b"04030201", b"08070605"]


@pytest.mark.parametrize("form", FORMATS)
def test_link_writes_the_same_image_without_page_gaps(form):
    direct = link(SOURCE, options=f"-Ttext=0x1c000000 --oformat={form}")
    assert direct == image(program("-N -Ttext=0x1c000000"), form).data
    assert form != "binary" or direct == b"\1\0\x2a\0\1\2\3\4\5\6\7\x08"


def test_a_flat_image_has_no_page_gap_behind_the_got():
    source = f"{START} la.got $t0, v\n.section .data.rel.ro\n.dword v\n.data\nv: .word 1"
    assert len(link(source, options="--oformat=binary --no-relax -z relro")) <= 40


@pytest.mark.parametrize("form", FORMATS)
def test_mostly_a_gap_is_refused(form):
    with pytest.raises(LarchError) as caught:
        image(program(), form, gap_fill=0)
    for part in (".data (0x0 to 0x5) and .text (0x1c000000 to 0x1c000004)", "`-j .data`", "`-R .data`"):
        assert part in str(caught.value)


def test_a_gap_is_allowed_where_it_takes_no_room_or_is_asked_for():
    assert all(len(image(program(), form).data) < 200 for form in ("ihex", "srec", "verilog"))
    options = "-Ttext=0x200000 -Tdata=0"
    assert "--max-gap=0x1ffffb" in failure(SOURCE, options=f"{options} --oformat=binary")
    allowed = link(SOURCE, options=f"{options} --oformat=binary --max-gap=0x1ffffb")
    assert len(allowed) == 0x200007
    assert image(program(options), max_gap=0x1FFFFB).data == allowed


@pytest.mark.parametrize("form", FORMATS)
def test_an_empty_image_comes_with_a_warning(form):
    result = image(program(), form, only=[".dta", ".bss"])
    assert [warning.message.split(": ")[1] for warning in result.warnings] == [".text, .rodata, .data"]
    assert form not in ("binary", "hex", "mif", "verilog") or result.data == b""


def test_a_size_given_as_the_address_to_pad_to_gets_a_warning():
    [warning] = image(program(), only=".text", pad_to=0x1000).warnings
    assert "ends beyond 0x1000" in warning.message


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (lambda: obj("bl elsewhere"), {}, ".text has yet to be relocated"),
        (lambda: obj(SOURCE), {}, "overlap"),
        (lambda: b"!<arch>\n", {}, "an archive"),
        (lambda: program()[:-9], {}, "cut short"),
        (program, {"only": ".data", "pad_to": 1 << 40}, "the limit for that is 1 GiB"),
        (program, {"only": ".data", "format": "mif", "pad_to": 1 << 29}, "the limit for mif"),
        (program, {"only": ".data", "pad_from": 4}, "lies below 0x4"),
        (lambda: program(""), {"format": "srec"}, "32-bit addresses"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(LarchError, match=message):
        image(source(), **options)


def test_an_object_without_relocations_will_do():
    assert image(obj(SOURCE), "hex", only=".text").data == b"002a0001\n"


@pytest.mark.parametrize(
    "options", ["-O elf", "-O hex -w 3", "-O ihex -w 4", "-O hex --gap-fill 256", "-O hex --pad-to 1k", ""]
)
def test_wrong_usage(options, tmp_path):
    assert command(tmp_path / "missing", *options.split(), "-o", tmp_path / "out").exit_code == 2


def test_the_program_is_not_overwritten(tmp_path):
    (path := tmp_path / "program").write_bytes(program())
    result = command(path, "-O", "ihex", "-o", path)
    assert (result.exit_code, path.read_bytes()) == (1, program())


def test_standard_output(tmp_path):
    (tmp_path / "program").write_bytes(program())
    assert command(tmp_path / "program", "-O", "HEX", "-j", ".text", "-S", "-o", "-").output == "002a0001\n"
