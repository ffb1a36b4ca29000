"""Small programs with something for each question that a report answers."""

from pathlib import Path

from tests.linker.linking import START, link, obj

KERNEL = 0x9000000000200000
FAR = 0x210000
"""From the code to the section `far`, which is beyond the reach of pcaddi."""
MARKUP = "</script><script>document.title='run'</script>@page.css@"
MANGLED = (
    "_ZNKSt7__cxx119money_getIcSt19istreambuf_iteratorIcSt11char_traitsIcEEE10_M_extractILb1EEES4_S4_S4_"
    "RSt8ios_baseRSt12_Ios_IostateRNS_12basic_stringIcS3_SaIcEEE"
)
LONG_NAME = "unbroken" * 25
TWINS = START + "bl f\nbl g\nret\n"
TWIN = "call36 _start\nb 1f\n.p2align 4\n1: ret"


def function(name, body="ret", *, aliases=(), local=False, section=".text"):
    names = [f'"{each}"' for each in (name, *aliases)]
    labels = "".join(
        f"{'' if local else f'.globl {each}'}\n.type {each}, @function\n{each}:\n" for each in names
    )
    return f'.section {section},"ax"\n{labels}{body}\n.size {names[0]}, . - {names[0]}\n'


def far_data(**offsets):
    """Global symbols at those offsets in `far`."""
    labels = "".join(f".globl {name}\n.org {offset}\n{name}: .word 0\n" for name, offset in offsets.items())
    return f'.section far,"aw"\n{labels}'


SOURCES = {
    "hidden/main.o": f"{START}.type _start, @function\ncall36 malloc\ncall36 free\nla.pcrel $a0, __malloc\n"
    + function("helper", "call36 free\nret", local=True)
    + function("many", "call36 many\n" * 100)
    + function(MANGLED, "la.pcrel $a0, second\nla.got $a0, third\nla.pcrel $a0, first\nret")
    + function(MARKUP, f'call36 "{LONG_NAME}"')
    + function(LONG_NAME, f'call36 "{MARKUP}"'),
    "hidden/malloc.o": function(
        "malloc", "call36 free\nla.got $a0, first\nret", aliases=["__libc_malloc", "__malloc"]
    )
    + function("free")
    + function("helper", "call36 free\ncall36 free\nret", local=True)
    + function("malloc_trim", "call36 free\n" * 5),
    "hidden/one/pad.o": function("roomy", "ret\n.p2align 7\nret"),
    "hidden/two/pad.o": function("snug", "ret\n.p2align 4\nret")
    + far_data(first=8, second=64, third=1_000_000),
}

FIRST_RELEASE = Path(__file__).with_name("first_release.json")
"""What release 0.1.0 wrote for STORED, linked with STORED_OPTIONS. It is never to be written anew."""
STORED = [
    f"{START}.type _start, @function\ncall36 malloc\nla.got $a0, distant\n" + far_data(distant=0),
    function("malloc", "la.pcrel $a0, _start\nb 1f\n.p2align 4\n1: ret", aliases=["__malloc"]),
]
STORED_OPTIONS = ["-Ttext=0x10000", "--section-start=far=0x400000"]


def baseline(folder, program):
    (folder / "old.json").write_text(program.result.report.to_json())
    return ["--report-baseline", folder / "old.json"]


def link_files(folder, sources, *options, base=KERNEL):
    """Objects get their names from their paths."""
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(obj(source))
    layout = [f"-Ttext={base:#x}", f"--section-start=far={base + FAR:#x}"]
    return link(options=[*layout, *(folder / name for name in sources), *options], verify=False)
