"""Sections of each type, flag, size and alignment, by script constructs and by options of layout."""

import itertools
import re
import struct
import sys
import zlib
from dataclasses import dataclass

from tests.differential import elf, loading
from tests.differential.harness import LOADER, Case, Verdict, assembled, linked, main, pick
from tests.differential.scripts import Script, choose_script

NAME = "sections"

# The names of input sections, with their flags and type, and how often each comes up.
KINDS = {
    (".text", "ax", "progbits"): 2,
    (".text.a", "ax", "progbits"): 3,
    (".text.b", "ax", "progbits"): 2,
    (".rodata", "a", "progbits"): 2,
    (".rodata.a", "a", "progbits"): 2,
    (".rodata.str", "aMS", "progbits"): 1,
    (".rodata.cst8", "aM", "progbits"): 0.5,
    (".data", "aw", "progbits"): 2,
    (".data.a", "aw", "progbits"): 2,
    (".data.b", "aw", "progbits"): 1,
    (".data.rel.ro", "aw", "progbits"): 2,
    (".sdata", "aw", "progbits"): 0.3,
    (".bss", "aw", "nobits"): 2,
    (".bss.a", "aw", "nobits"): 2,
    ("COMMON", "aw", "nobits"): 0.7,
    (".tdata", "awT", "progbits"): 1.5,
    (".tbss", "awT", "nobits"): 1.5,
    (".init_array", "aw", "init_array"): 0.7,
    (".init_array.5", "aw", "init_array"): 0.4,
    (".note.a", "a", "note"): 1,
    (".note.b", "a", "note"): 0.5,
    (".note.unloaded", "", "note"): 0.7,
    ("table", "aw", "progbits"): 2,
    ("table", "a", "progbits"): 0.6,
    ("table", "aw", "nobits"): 0.3,
    (".code", "ax", "progbits"): 0.7,
    (".constants", "a", "progbits"): 0.7,
    (".variables", "aw", "progbits"): 0.7,
    (".patched", "awx", "progbits"): 0.2,
    (".zeros", "aw", "nobits"): 0.7,
    (".constant_zeros", "a", "nobits"): 0.2,
    (".unloaded", "", "progbits"): 0.7,
    (".debug_info", "", "progbits"): 1,
    (".debug_ranges", "", "progbits"): 0.5,
}
SIZES = {0: 3, 1: 1, 8: 5, 24: 4, 0x1001: 1, 0x4008: 0.5, 0x10010: 0.2}
ALIGNMENTS = {1: 3, 4: 3, 8: 5, 64: 2, 0x1000: 0.5, 0x4000: 0.2, 0x20000: 0.1}
OUTPUTS = {
    "static": [],
    "static-pie": ["-pie", "--no-dynamic-linker"],
    "pie": ["-pie", "--dynamic-linker", LOADER],
    "dynamic": ["--dynamic-linker", LOADER, "libempty.so"],
    "shared": ["-shared"],
}
OPTIONS = {
    "-z now": 2,
    "-z norelro": 1,
    "-z separate-code": 2,
    "-z noseparate-code": 0.5,
    "-z max-page-size=0x1000": 1,
    "-z max-page-size=0x4000": 1,
    "-z max-page-size=0x20000": 0.5,
    "-z common-page-size=0x1000": 1,
    "-z execstack": 0.3,
    "-z pack-relative-relocs": 1,
    "-z nostart-stop-gc": 0.5,
    "--eh-frame-hdr": 3,
    "--build-id": 1,
    "--sort-section=name": 0.4,
    "--sort-section=alignment": 0.4,
    "--emit-relocs": 0.5,
    "--strip-debug": 0.4,
}
PLACEMENTS = [
    "-Ttext=0x300000",
    "-Tdata=0x500000",
    "-Tbss=0x580040",
    "--section-start=table=0x700000",
    "-N",
    "-n",
]
RETURN = 0x4C000020


@dataclass
class Piece:
    """One input section. It starts at the symbol `sN`, with bytes that no other has."""

    number: int
    name: str
    flags: str
    type: str
    size: int
    align: int
    file: int
    used: bool = False  # _start refers to it.
    unwind: bool = False
    group: str = ""  # "once", or "twice" if the other object has the same group.
    follows: int | None = None  # The piece that its SHF_LINK_ORDER names.
    target: int | None = None  # The piece that a word behind its bytes points at.

    def __str__(self):
        notes = [
            f's{self.number} {self.name} "{self.flags}" {self.size:#x}/{self.align:#x} in {"ab"[self.file]}.o'
        ]
        notes += ["nobits"] * (self.type == "nobits") + ["used"] * self.used + ["FDE"] * self.unwind
        notes += [f"group {self.group}"] * bool(self.group)
        notes += [f"after s{self.follows}"] * (self.follows is not None)
        return " ".join(notes + [f"-> s{self.target}"] * (self.target is not None))

    def data(self, copy=0):
        mark = 0x41 + self.number + 0x20 * copy
        if self.type == "nobits":
            return bytes(self.size)
        if "x" in self.flags:
            return struct.pack("<II", 0x03800004 | mark << 10, RETURN)[: self.size].ljust(self.size, b"\xee")
        if self.type == "note" and self.size:
            return (
                struct.pack("<III4s", 4, 8 + 8 * (self.target is not None), mark, b"Abc") + bytes([mark]) * 8
            )
        if "S" in self.flags and self.size:
            return bytes([mark]) * (self.size - 1) + b"\0"
        return bytes([mark]) * self.size

    @property
    def extent(self):
        return self.size + 8 * (self.target is not None)


@dataclass
class Plan:
    output: str
    partial: list | None  # The options of an -r link that comes first.
    options: list
    pieces: list
    bounds: str  # The binding of references to __start_table and __stop_table, if there are any.
    script: Script | None

    def __str__(self):
        first = "" if self.partial is None else " ".join(["-r", *self.partial, "then "])
        inputs = [*map(str, self.pieces), *[f"{self.bounds} bounds of table"] * bool(self.bounds)]
        script = " ".join(["; -T", *self.script.text.split()]) if self.script else ""
        return f"{first}{' '.join([self.output, *self.options])}: {'; '.join(inputs)}{script}"

    @property
    def overlays(self):
        return any(piece.name == ".over1" for piece in self.pieces)

    @property
    def own_layout(self):
        return bool(self.script and not self.script.insert)

    @property
    def unwinds(self):
        return any(piece.unwind for piece in self.pieces)

    @property
    def fixes_all(self):
        """Nothing is left to the linker: no orphan, and no section of its own making."""
        made = self.output != "static" or self.unwinds or "--build-id" in self.options
        names = [piece.name for piece in self.pieces if "a" in piece.flags] + [".text", ".data", ".bss"]
        merges = any("M" in piece.flags for piece in self.pieces)
        if not self.own_layout or made or merges or "SIZEOF_HEADERS" in self.script.text:
            return False
        return all(map(self.script.places, names))

    @property
    def paged(self):
        """A kernel could map it. Overlays and load addresses are for loaders that copy."""
        copied = self.overlays or (self.script and re.search(r"\bAT\b", self.script.text))
        return not copied and not {"-N", "-n"} & set(self.options)


def choose_piece(rng, number, kind):
    name, flags, section_type = kind
    piece = Piece(
        number, name, flags, section_type, pick(rng, SIZES), pick(rng, ALIGNMENTS), rng.randrange(2)
    )
    if "x" in flags:
        piece.size, piece.align = piece.size + 7 & -8, max(piece.align, 4)
        piece.unwind = rng.random() < 0.35
    elif section_type == "note":
        piece.size, piece.align = rng.choice([24, 24, 24, 0]), rng.choice([4, 4, 8])
    elif section_type == "init_array":
        piece.size, piece.align = rng.choice([8, 24, 0]), 8
    elif "M" in flags:
        piece.size, piece.align = 8, rng.choice([1, 8]) if "S" in flags else 8
    elif name == "COMMON":
        piece.size = piece.size or 4
    piece.used = "a" in flags and rng.random() < 0.55
    if name != "COMMON":
        piece.flags += pick(rng, {"": 30, "R": 2, "e": 0.5 * (not piece.used)})
        piece.group = pick(rng, {"": 10, "once": 0.7, "twice": 1.3})
    return piece


def connect(rng, pieces, fixed):
    """Gives some pieces a pointer to another, or an order to follow."""
    for piece in pieces:
        others = [p for p in pieces if p is not piece and "a" in p.flags and not {"T", "M"} & set(p.flags)]
        may_point = fixed or "w" in piece.flags or "a" not in piece.flags
        may_point &= piece.type != "nobits" and "M" not in piece.flags and piece.size % 8 == 0
        may_point &= bool(piece.size) or piece.type != "note"
        if others and may_point and rng.random() < (0.3 if "a" in piece.flags else 0.85):
            piece.target = rng.choice(others).number
        leaders = [p for p in others if p.file == piece.file and "x" in p.flags and p.follows is None]
        if (
            leaders
            and piece.name in ("table", ".constants", ".variables", ".unloaded")
            and rng.random() < 0.4
        ):
            piece.follows = rng.choice(leaders).number
            piece.group = ""


def choose(rng):
    output = pick(rng, {"static": 10, "static-pie": 1, "pie": 2, "dynamic": 2, "shared": 2})
    fixed, scripted = output in ("static", "dynamic"), rng.random() < (0.7 if output == "static" else 0.3)
    kinds = [pick(rng, KINDS) for _ in range(rng.randint(1, 6))]
    overlays = scripted and output == "static" and rng.random() < 0.12
    kinds += [(".over1", "aw", "progbits"), (".over2", "aw", "progbits")] * overlays
    pieces = [choose_piece(rng, number, kind) for number, kind in enumerate(kinds)]
    connect(rng, pieces, fixed)
    chosen = [pick(rng, OPTIONS) for _ in range(pick(rng, {0: 4, 1: 4, 2: 2, 3: 1}))]
    options = sorted({option.partition("=")[0]: option for option in chosen}.values())
    options += ["--gc-sections"] * (rng.random() < 0.35)
    if fixed and not scripted and rng.random() < 0.3:
        placement = rng.choice(PLACEMENTS if output == "static" else PLACEMENTS[:-2])
        options += ["--image-base=0x200000", placement]
    partial = rng.choice([[], [], ["--gc-sections", "-e", "_start"]]) if rng.random() < 0.15 else None
    has_table = any(piece.name == "table" for piece in pieces)
    bounds = rng.choice(["global", "weak"]) if rng.random() < (0.6 if has_table else 0.02) else ""
    plan = Plan(output, partial, options, pieces, bounds, None)
    if scripted:
        names = [piece.name for piece in pieces] + [".text", ".data", ".bss"] + [".eh_frame"] * plan.unwinds
        plan.script = choose_script(rng, names, output, overlays)
    return plan


def source_of(piece, pieces, file):
    copy, name = int(file != piece.file), f"s{piece.number}"
    text = f".{'weak' if piece.group else 'globl'} {name}; .hidden {name}\n"
    if piece.name == "COMMON":
        return text + f".comm {name}, {piece.size}, {piece.align}\n"
    flags, operands = piece.flags, [f"@{piece.type}"]
    if "M" in flags:
        operands.append("1" if "S" in flags else "8")
    if piece.follows is not None:
        flags += "o"
        operands.append(f".L{piece.follows}")
    if piece.group:
        flags += "G"
        operands += [f"group{piece.number}", "comdat"]
    text += f'.section {piece.name},"{flags}",{",".join(operands)},unique,{piece.number + 1}\n'
    text += f".balign {piece.align}\n{name}: .L{piece.number}:\n" + ".cfi_startproc\n" * piece.unwind
    for byte, run in itertools.groupby(piece.data(copy)):
        text += f".fill {len(list(run))}, 1, {byte}\n"
    if piece.target is not None:
        # Debug data points at its own object's copy of a group, even if that copy loses.
        target = pieces[piece.target]
        at_hand = target.name != "COMMON" and (target.file == file or target.group == "twice")
        local = at_hand and ("a" not in piece.flags or not target.group)
        text += f".dword {'.L' if local else 's'}{piece.target}\n"
        text += f".hidden s{piece.target}\n"
    return text + ".cfi_endproc\n" * piece.unwind


def start_code(plan):
    """Writes the first bytes of each piece in use, and runs it or stores into it if its flags allow."""
    text = ".text; .p2align 2; .globl _start; _start:\n"
    for piece in plan.pieces:
        name = f"s{piece.number}"
        if piece.used and "T" in piece.flags:
            text += f".type {name}, @tls_object; .reloc ., R_LARCH_NONE, {name}; nop\n"
        elif piece.used:
            text += f".hidden {name}; la.pcrel $s0, {name}\n"
            text += f"li.w $a0, 1; move $a1, $s0; li.w $a2, {min(piece.size, 4)}; li.w $a7, 64; syscall 0\n"
            if piece.size and "x" in piece.flags:
                text += "jirl $ra, $s0, 0\n"
            elif piece.size and "w" in piece.flags and not piece.name.startswith((".data.rel", ".init")):
                text += "ld.b $t0, $s0, 0; st.b $t0, $s0, 0\n"
    text += "li.w $a0, 0; li.w $a7, 93; syscall 0\n"
    if plan.bounds:
        text += ".reloc ., R_LARCH_NONE, bounds; nop\n"
    text += ".size _start, . - _start\n"
    if plan.bounds:
        text += f".{plan.bounds} __start_table, __stop_table; .hidden __start_table, __stop_table\n"
        text += (
            ".data; .p2align 3; .globl bounds; .hidden bounds; bounds: .dword __start_table, __stop_table\n"
        )
        text += ".size bounds, 16\n"
    return text


def generate(rng):
    plan = choose(rng)
    files = {}
    for file, name in enumerate(["a.o", "b.o"]):
        own = [piece for piece in plan.pieces if piece.file == file or piece.group == "twice"]
        own.sort(key=lambda piece: piece.follows is not None)
        source = "".join(source_of(piece, plan.pieces, file) for piece in own)
        files[name] = assembled(source if file else start_code(plan) + source)
    steps, inputs = [], list(files)
    if plan.partial is not None:
        steps.append(["-r", *plan.partial, *inputs, "-o", "{}/partial.o"])
        inputs = ["{}/partial.o"]
    if plan.output == "dynamic":
        files["libempty.so"] = linked({"a.o": assembled("")}, "-shared", "-soname", "libempty.so")
    options = ["-z", "relro", "-e", "_start", *OUTPUTS[plan.output], *" ".join(plan.options).split()]
    if plan.script:
        files["script.ld"] = plan.script.text
        options += ["-T", "script.ld"]
    steps.append([*options, *inputs, "-o", "{}/out"])
    return Case(plan, files, steps, "{}/out" if plan.paged and plan.output != "shared" else None)


class Layout:
    """Where an output has the pieces."""

    def __init__(self, plan, output):
        self.plan, self.output = plan, output
        self.symbols = {symbol.name: symbol for symbol in output.symbols if symbol.section != elf.SHN_UNDEF}
        self.places = {}
        for piece in plan.pieces:
            symbol = self.symbols.get(f"s{piece.number}")
            if symbol and symbol.section < len(output.sections):
                tls = output.segments_of(elf.PT_TLS) if symbol.type == "tls" else []
                self.places[piece.number] = (
                    output.sections[symbol.section],
                    symbol.value + sum(segment.address for segment in tls[:1]),
                )

    def address(self, number):
        return self.places[number][1] if number in self.places else None

    def read(self, section, address, size):
        return self.output.contents(section)[address - section.address :][:size]

    def pointer(self, section, address):
        """The value of a word once it is loaded at base 0, and whether it moves with the base."""
        if section.flags & elf.SHF_ALLOC:
            for row in self.output.dynamic_relocations:
                if row.address == address and row.type == elf.R_LARCH_RELATIVE:
                    return row.addend, True
        value = int.from_bytes(self.read(section, address, 8), "little", signed=True)
        return value, bool(section.flags & elf.SHF_ALLOC) and address in self.output.packed_relocations


def observe_piece(layout, piece, verdict):
    plan, name, facts = layout.plan, f"s{piece.number}", verdict.facts
    if not piece.extent:
        # Whether an empty section is there shows only in its neighbours' addresses, and in references to it.
        return
    facts[f"kept:{name}"] = piece.number in layout.places
    if piece.number not in layout.places:
        return
    section, address = layout.places[piece.number]
    data = layout.read(section, address, piece.size)
    known = {bytes(piece.size): "zeros", piece.data(1): "the other copy", piece.data(): "its bytes"}
    if data in known:
        facts[f"holds:{name}"] = known[data]
    else:
        verdict.defects[f"symbol misses its bytes:{name}"] = data[:8].hex()
    facts[f"output section:{name}"] = section.name
    facts[f"section type:{name}" + " given the script" * bool(plan.script)] = section.type
    facts[f"section flags:{name}"] = "".join(
        letter for letter, bit in zip("waxT", (1, 2, 4, elf.SHF_TLS), strict=True) if section.flags & bit
    )
    if address % piece.align and not (plan.script and "SUBALIGN" in plan.script.text):
        verdict.defects[f"misaligned:{name}"] = hex(address)
    if piece.target is not None and section.type != elf.SHT_NOBITS:
        value, moves = layout.pointer(section, address + piece.size)
        right = value == layout.address(piece.target) and (value or section.flags & elf.SHF_ALLOC)
        if right and section.flags & elf.SHF_ALLOC and moves != (plan.output not in ("static", "dynamic")):
            verdict.defects[f"pointer is not relocated:{name}"] = hex(value)
        # The choice between an address and a tombstone follows from whether the target is kept.
        if plan.pieces[piece.target].extent:
            key = "pointer" if piece.target in layout.places else "pointer to dropped"
            facts[f"{key}:{name}"] = "right" if right else value if -2 <= value <= 1 else "elsewhere"


def observe_addresses(layout, facts):
    """Only what the script or an option fixes. Facts are named by what they depend on."""
    plan, output = layout.plan, layout.output
    placed = {"-Ttext": ".text", "-Tdata": ".data", "-Tbss": ".bss", "--section-start": "table"}
    addressed = {placed.get(option.partition("=")[0]) for option in plan.options}
    addressed |= plan.script.addressed if plan.script else set()
    kept = "".join(
        str(piece.number) for piece in plan.pieces if piece.extent and piece.number in layout.places
    )
    for section in loading.in_memory(output):
        if section.name in addressed or plan.fixes_all:
            facts[f"address:{section.name} given {kept}"] = hex(section.address)
        if plan.fixes_all:
            where = f"{section.name} given {kept} at {section.address:#x}"
            facts[f"size:{where}"] = hex(section.size)
            if section.type != elf.SHT_NOBITS and (load := loading.load_address(output, section)) is not None:
                facts[f"load address:{where}"] = hex(load)
        members = [
            (layout.address(piece.number) - section.address, piece.number, piece.extent)
            for piece in plan.pieces
            if piece.extent and piece.number in layout.places and layout.places[piece.number][0] == section
        ]
        order = [number for _, number, _ in sorted(members)]
        if plan.own_layout and len(order) > 1 and not any("M" in plan.pieces[n].flags for n in order):
            facts[f"order:{section.name} given {sorted(order)}"] = order
        if plan.fixes_all:
            facts[f"offsets:{where}"] = [f"s{number}+{offset:#x}" for offset, number, _ in sorted(members)]
            observe_gaps(layout, section, members, facts)
    if plan.fixes_all:
        # A mark is judged only by a peer that has the same layout.
        shape = [(s.name, s.address, s.size) for s in loading.in_memory(output)]
        for name, symbol in layout.symbols.items():
            if name.startswith(("mark", "__load_")):
                facts[f"script symbol:{name} given layout {zlib.crc32(repr(shape).encode()):x}"] = hex(
                    symbol.value
                )


def observe_gaps(layout, section, members, facts):
    """The fills and data statements: all that is left when the inputs are blanked."""
    data = bytearray(layout.output.contents(section))
    spans = [(offset, size) for offset, _, size in members]
    filled = re.search(rf"^ *{re.escape(section.name)} .* =0x", layout.plan.script.text, re.MULTILINE)
    if section.flags & elf.SHF_EXECINSTR and not filled:
        return  # Each linker pads code in its own way.
    for name in ("_start", "bounds"):
        symbol = layout.symbols.get(name)
        if symbol and layout.output.sections[symbol.section : symbol.section + 1] == [section]:
            spans.append((symbol.value - section.address, symbol.size))
    for offset, size in spans:
        data[offset : offset + size] = bytes(size)
    shown = data.strip(b"\0")[:24].hex()
    facts[f"gaps:{section.name} given {len(data)} around {sorted(spans)}"] = (
        f"{shown} ({zlib.crc32(data):#x})"
    )


def observe_bounds(layout, verdict):
    symbol = layout.symbols.get("bounds")
    if not symbol or layout.output.sections[symbol.section].type == elf.SHT_NOBITS:
        return
    section = layout.output.sections[symbol.section]
    (start, _), (stop, _) = (layout.pointer(section, symbol.value + offset) for offset in (0, 8))
    table = [p for p in layout.plan.pieces if p.name == "table" and p.extent and p.number in layout.places]
    inside = [p.number for p in table if start <= layout.address(p.number) <= stop - p.extent]
    verdict.facts[f"bounds hold:table given {[piece.number for piece in table]}"] = inside
    if start > stop or (start == 0) != (stop == 0):
        verdict.defects["bounds make no sense"] = f"{start:#x}..{stop:#x}"


def observe_unwinding(layout, verdict):
    plan = layout.plan
    discards = plan.script and re.search(r"/DISCARD/ : { \*\((\.eh_frame|\*)\)", plan.script.text)
    records = [record for record in loading.unwind_records(layout.output).values() if record[1]]
    for piece in plan.pieces:
        if piece.unwind and piece.extent and piece.number in layout.places:
            record = layout.address(piece.number), piece.extent
            if not discards and record not in records:
                verdict.defects[f"unwind record is lost:s{piece.number}"] = hex(record[0])
            elif discards and not plan.partial:  # Both peers damage the records in -r --gc-sections.
                verdict.facts[f"unwind record:s{piece.number}"] = record in records
            if record in records:
                records.remove(record)
    if records:
        verdict.defects["unwind record of no code"] = hex(records[0][0])


def observe_segments(plan, output, verdict):
    sizes = [int(option.partition("=")[2], 0) for option in plan.options if "max-page-size" in option]
    largest = sizes[0] if sizes else 0x10000
    checks = [
        loading.check_headers(output, plan.overlays),
        loading.check_tables(output),
        loading.check_tls(output),
        loading.check_search_table(output),
    ]
    relro = (
        not plan.script and "-z norelro" not in plan.options and "--image-base=0x200000" not in plan.options
    )
    for page in [size for size in loading.PAGE_SIZES if size <= largest and plan.paged]:
        checks += [loading.check_mapping(output, page), loading.check_relro(output, page, relro)]
        if "-z separate-code" in plan.options and not plan.script:
            checks.append(loading.check_separate_code(output, page))
    verdict.defects.update(itertools.chain(*checks))
    if plan.script and "PHDRS" in plan.script.text:
        # The scripts never declare PT_GNU_EH_FRAME.
        verdict.defects.pop("table lacks its program header:.eh_frame_hdr", None)
    loads = output.segments_of(elf.PT_LOAD)
    name = "writable code: given the script" if plan.script else "writable code"
    verdict.facts[name] = any(s.flags & elf.PF_W and s.flags & elf.PF_X and s.size for s in loads)
    verdict.facts["stack"] = [segment.flags for segment in output.segments_of(elf.PT_GNU_STACK)]
    verdict.facts["interpreter"] = bool(output.segments_of(elf.PT_INTERP))
    if "-z norelro" in plan.options:
        verdict.facts["RELRO"] = bool(output.segments_of(elf.PT_GNU_RELRO))


def observe_partial(plan, output, facts):
    layout = Layout(plan, output)
    grouped = {index for _, index in output.rows(elf.SHT_GROUP, "<I")}
    for piece in plan.pieces:
        if piece.extent and piece.number in layout.places:
            section, name = layout.places[piece.number][0], f"s{piece.number}"
            member = bool(section.flags & 0x200) and output.sections.index(section) in grouped
            facts[f"in a group after -r:{name}"] = member
            if piece.follows is not None:
                leader = layout.places.get(piece.follows, [None])[0]
                ordered = bool(section.flags & elf.SHF_LINK_ORDER) and output.sections[section.link] == leader
                facts[f"link order after -r:{name}"] = ordered


def observe(plan, images, ran):
    verdict, output = Verdict(), elf.Elf(images[-1])
    layout = Layout(plan, output)
    for piece in plan.pieces:
        observe_piece(layout, piece, verdict)
    observe_addresses(layout, verdict.facts)
    observe_bounds(layout, verdict)
    observe_unwinding(layout, verdict)
    observe_segments(plan, output, verdict)
    if plan.partial is not None:
        observe_partial(plan, elf.Elf(images[0]), verdict.facts)
    if ran and ran.status:
        verdict.defects["does not run"] = f"status {ran.status} {ran.errors.strip()[:80]}"
    elif ran and not any(name.endswith(":4K") and "RELRO" not in name for name in verdict.defects):
        verdict.facts["prints"] = ran.output.hex()
    return verdict


if __name__ == "__main__":
    sys.exit(main(sys.modules[__name__]))
