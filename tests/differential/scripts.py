"""Random linker scripts for sections.py."""

from dataclasses import dataclass, field

from tests.differential.harness import pick

# The output sections that a script may have, in their usual order.
PATTERNS = {
    ".text": ".text .text.*",
    ".rodata": ".rodata .rodata.*",
    ".note": ".note.a .note.b",
    ".eh_frame": ".eh_frame",
    ".tdata": ".tdata .tdata.*",
    ".tbss": ".tbss .tbss.*",
    ".init_array": ".init_array.* .init_array",
    ".data.rel.ro": ".data.rel.ro",
    "table": "table",
    ".data": ".data .data.a .data.b .sdata",
    ".bss": ".bss .bss.* .sbss COMMON",
}
READ_ONLY = (".text", ".rodata", ".note", ".eh_frame")
PLAIN = (".text", ".rodata", "table", ".data", ".bss")
ORDERS = ["SORT({})", "SORT_BY_ALIGNMENT({})", "SORT_BY_NAME(SORT_BY_ALIGNMENT({}))", "SORT_NONE({})"]
STATEMENTS = [
    ". = ALIGN(16);",
    ". = ALIGN(0x100);",
    ". += 8;",
    ". += 0x14;",
    "FILL(0xa1b2c3d4); . += 12;",
    "LONG(0x11223344);",
    "BYTE(1); SHORT(0x203); BYTE(4);",
    "QUAD(0x1122334455667788);",
    "mark{} = .;",
    "mark{} = ABSOLUTE(.);",
]
BASE, RAM = 0x200000, 0x400000


@dataclass
class Script:
    text: str = ""
    covered: set = field(default_factory=set)  # The patterns of the input sections that it places.
    addressed: set = field(default_factory=set)  # The output sections that it gives an address.
    insert: bool = False

    def places(self, name):
        return name in self.covered or any(p[-1] == "*" and name.startswith(p[:-1]) for p in self.covered)


def body(rng, name, patterns, script):
    script.covered.update(patterns)
    if name == ".init_array":
        return "KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array))"
    if name in PLAIN and rng.random() < 0.2:
        order = rng.choice(ORDERS)
        parts = [f"*({p if p == 'COMMON' else order.format(p)})" for p in patterns]
    elif rng.random() < 0.2:
        parts = [f"*({pattern})" for pattern in patterns]
    else:
        parts = [f"*({' '.join(patterns)})"]
    if rng.random() < 0.15 or name == ".eh_frame":
        parts = [f"KEEP({part})" for part in parts]
    for n in range(pick(rng, {0: 6, 1: 3, 2: 1}) if name in PLAIN else 0):
        parts.insert(
            rng.randint(0, len(parts)), rng.choice(STATEMENTS).format(f"{name}{n}".replace(".", "_"))
        )
    return " ".join(parts)


def output_section(rng, n, name, script, regions):
    """All of a statement but its regions, segments and fill."""
    address = kind = ""
    attributes = []
    if name not in (".tbss", ".eh_frame") and rng.random() < 0.12:
        address = hex(
            (BASE if name in READ_ONLY else RAM) + 0x20000 * (n + 1) + rng.choice([0, 0, 0x40, 0x1230])
        )
        script.addressed.add(name)
    if name in (".bss", "table", ".data") and rng.random() < (0.25 if name == ".bss" else 0.05):
        kind = "(NOLOAD)"
    if name in PLAIN:
        if not regions and rng.random() < 0.1:
            attributes.append(f"AT({rng.choice([hex(0x800000 + 0x40000 * n), f'ADDR({name}) + 0x1000000'])})")
        if rng.random() < 0.15:
            attributes.append(f"ALIGN({rng.choice([8, 0x40, 0x1000, 0x10000]):#x})")
        elif rng.random() < 0.08:
            attributes.append(f"SUBALIGN({rng.choice([4, 8, 0x40])})")
    contents = body(rng, name, PATTERNS[name].split(), script)
    return " ".join(filter(None, [name, address, kind, ":", *attributes, "{", contents, "}"]))


def overlay(rng, regions, script):
    script.covered.update([".over1", ".over2"])
    start = "" if regions or rng.random() < 0.5 else "0x600000 "
    load = "" if regions else rng.choice(["", "AT(0xc00000) "])
    tail = rng.choice([" > ram", " > ram AT > rom"]) if regions else ""
    return f"OVERLAY {start}: {load}{{ .over1 {{ *(.over1) }} .over2 {{ *(.over2) }} }}{tail}"


def segments(names, dynamic, headers):
    rows = ["headers PT_PHDR PHDRS;"] * headers + ["interp PT_INTERP;"] * (".interp" in names)
    rows += [f"text PT_LOAD{' FILEHDR PHDRS' * headers};", "data PT_LOAD;"]
    rows += ["tls PT_TLS;"] * (".tdata" in names or ".tbss" in names) + ["note PT_NOTE;"] * (".note" in names)
    return "PHDRS { " + " ".join(rows + ["dynamic PT_DYNAMIC;"] * dynamic) + " }"


def discard(rng, inputs):
    choices = [name for name in inputs if name not in (".text", ".data", "COMMON")] + [
        ".eh_frame",
        ".comment",
    ]
    return f"/DISCARD/ : {{ *({rng.choice(choices)}) }}"


def inserted(rng, inputs):
    script = Script(insert=True)
    where = f"{rng.choice(['AFTER', 'BEFORE'])} {rng.choice(['.text', '.data', '.bss'])}"
    name = rng.choice([name for name in inputs if not name.startswith((".t", ".debug", ".eh"))] or ["table"])
    statement = f".inserted : {{ {body(rng, 'table', [name], script)} }}"
    script.text = (
        f"SECTIONS {{ {discard(rng, inputs) if rng.random() < 0.3 else statement} }} INSERT {where};\n"
    )
    return script


def choose_script(rng, inputs, output, overlays):
    """`inputs` are the names of the input sections, in order."""
    if not overlays and rng.random() < 0.1:
        return inserted(rng, inputs)
    script, dynamic, interpreter = Script(), output != "static", output in ("pie", "dynamic")
    base = BASE if output in ("static", "dynamic") else 0
    regions, phdrs = not dynamic and rng.random() < 0.3, rng.random() < 0.15
    headers = not regions and rng.random() < (0.9 if dynamic else 0.3)
    omit = rng.choice([0, 0, 0.3])
    names = [
        name
        for name, patterns in PATTERNS.items()
        if (any(map(Script(covered=set(patterns.split())).places, inputs)) or rng.random() < 0.08)
        and (name == ".text" or rng.random() >= omit)
    ]
    if rng.random() < 0.1 and names[-2:] == [".data", ".bss"]:
        names[-2:] = ".bss", ".data"
    if phdrs and dynamic:
        names.insert(sum(name in READ_ONLY for name in names), ".dynamic")
        names[:0] = [".interp"] * interpreter
    lines = [] if regions else [f". = {base if headers else BASE:#x}{' + SIZEOF_HEADERS' * headers};"]
    data_tail = rng.choice(["> ram", "> ram AT > rom", "> ram AT > rom"])
    writable = False
    for n, name in enumerate(names):
        read_only = name in (*READ_ONLY, ".interp")
        if not read_only and not writable and not regions:
            gaps = {". = ALIGN(CONSTANT(MAXPAGESIZE));": 5, ". += 0x10000;": 2, f". = {RAM:#x};": 2, "": 1}
            lines.append(pick(rng, gaps))
        writable = not read_only
        if name in (".interp", ".dynamic"):
            line = f"{name} : {{ *({name}) }}"
        else:
            line = output_section(rng, n, name, script, regions)
        if regions and rng.random() < 0.92:
            line += " > rom" if read_only else f" {data_tail if rng.random() < 0.7 else '> ram'}"
        if phdrs:
            extra = {
                ".tdata": "tls",
                ".tbss": "tls",
                ".note": "note",
                ".interp": "interp",
                ".dynamic": "dynamic",
            }
            line += f" :{'text' if read_only else 'data'}" + f" :{extra.get(name)}" * (name in extra)
        if name in PLAIN and rng.random() < 0.1:
            line += f" ={rng.choice(['0x5a5a5a5a', '0x01020304'])}"
        lines.append(line)
        if name in PLAIN and rng.random() < 0.12:
            value = rng.choice(
                [".", f"SIZEOF({name})", f"ADDR({name})", f"LOADADDR({name})", f"ALIGNOF({name})"]
            )
            lines.append(f"mark{n} = {value};")
        if overlays and name == (".data" if ".data" in names else names[-1]):
            lines.append(overlay(rng, regions, script) + " :data" * phdrs)
    if rng.random() < 0.25:
        lines.insert(rng.choice([0, len(lines)]), discard(rng, inputs))
    elif rng.random() < 0.04:
        lines.append(".shstrtab : { *(.shstrtab) } .symtab : { *(.symtab) } .strtab : { *(.strtab) }")
        lines.append("/DISCARD/ : { *(*) }")
    head = ["ENTRY(_start)"] + [segments(names, dynamic, headers)] * phdrs
    if regions:
        length = pick(rng, {"2M": 12, "0x100": 1})
        rom = f"rom (rx) : ORIGIN = {BASE:#x}, LENGTH = 2M"
        head.append(f"MEMORY {{ {rom} ram (w) : ORIGIN = {RAM:#x}, LENGTH = {length} }}")
    script.text = "\n".join([*head, "SECTIONS {", *(f"  {line}" for line in lines if line), "}", ""])
    return script
