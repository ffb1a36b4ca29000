"""One symbol, `x`: each kind of definition in each place and order, by each kind of reference and output."""

import functools
import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.differential import elf
from tests.differential.harness import LOADER, Case, Recipe, Verdict, assembled, linked, main, pick
from tests.tools import TRIPLE

NAME = "symbols"


def loaded_word(section, expression="x", then=""):
    return (
        f"la.pcrel $a0, 1f; ld.d $a0, $a0, 0; {then}\n"
        f".pushsection {section}; .p2align 3; 1: .dword {expression}; .popsection"
    )


def relative_word(bits, load):
    return (
        f"la.pcrel $t0, 1f; {load} $a0, $t0, 0; add.d $a0, $a0, $t0\n"
        f".pushsection .rodata; .p2align 3; 1: .reloc ., R_LARCH_{bits}_PCREL, x; .dword 0; .popsection"
    )


def absolute_slot(family):
    return (
        f"lu12i.w $a0, %{family}_hi20(x); ori $a0, $a0, %{family}_lo12(x); lu32i.d $a0, %{family}64_lo20(x)\n"
        f"lu52i.d $a0, $a0, %{family}64_hi12(x); ld.d $a0, $a0, 0"
    )


# Each leaves the address of x in $a0.
ADDRESSES = {
    "got": "la.got $a0, x",
    "got-extreme": "la.got $a0, $t0, x",
    "got-absolute": absolute_slot("got"),
    "pcrel": "la.pcrel $a0, x",
    "pcrel-addend": "la.pcrel $a0, x + 8; addi.d $a0, $a0, -8",
    "pcrel-extreme": "la.pcrel $a0, $t0, x",
    "pcaddi": "pcaddi $a0, %pcrel_20(x)",
    "absolute": "la.abs $a0, x",
    "word": loaded_word(".data"),
    # glibc's loader drops the addend of an undefined weak symbol.
    "word-addend": loaded_word(".data", "x + 8", "beqz $a0, 2f; addi.d $a0, $a0, -8; 2:"),
    "word-relro": loaded_word('.data.rel.ro,"aw"'),
    "word-rodata": loaded_word(".rodata"),
    "word32": "la.pcrel $a0, 1f; ld.wu $a0, $a0, 0; .pushsection .data; .p2align 2; 1: .word x; .popsection",
    "pcrel32": relative_word(32, "ld.w"),
    "pcrel64": relative_word(64, "ld.d"),
}
FROM_TP, GET_ADDRESS = "; add.d $a0, $a0, $tp", "; bl __tls_get_addr"
TLS_ADDRESSES = {
    "le": "la.tls.le $a0, x" + FROM_TP,
    "le-relaxable": "lu12i.w $a0, %le_hi20_r(x); add.d $a0, $a0, $tp, %le_add_r(x)\n"
    "addi.d $a0, $a0, %le_lo12_r(x)",
    "ie": "la.tls.ie $a0, x" + FROM_TP,
    "ie-extreme": "la.tls.ie $a0, $t0, x" + FROM_TP,
    "ie-absolute": absolute_slot("ie") + FROM_TP,
    "gd": "la.tls.gd $a0, x" + GET_ADDRESS,
    "gd-extreme": "la.tls.gd $a0, $t0, x" + GET_ADDRESS,
    "gd-pcaddi": "pcaddi $a0, %gd_pcrel_20(x)" + GET_ADDRESS,
    "ld": "la.tls.ld $a0, x" + GET_ADDRESS,
    "desc": "la.tls.desc $a0, x" + FROM_TP,
    "desc-extreme": "la.tls.desc $a0, $t0, x" + FROM_TP,
    "desc-pcaddi": "pcaddi $a0, %desc_pcrel_20(x); ld.d $ra, $a0, %desc_ld(x)\n"
    "jirl $ra, $ra, %desc_call(x)" + FROM_TP,
}
# Each leaves in $a0 what x returns.
CALLS = {
    "bl": "bl x",
    "b": "pcaddi $ra, 2; b x",
    "call36": "call36 x",
    "tail36": "bl 1f; b 2f; 1: tail36 $t0, x; 2:",
    "call-pcala": "pcalau12i $ra, %pc_hi20(x); jirl $ra, $ra, %pc_lo12(x)",
    "beq": "pcaddi $ra, 2; beq $zero, $zero, x",
    "beqz": "pcaddi $ra, 2; beqz $zero, x",
}
# These have no effect on the running program.
MENTIONS = {
    "declared": "",
    "none": ".reloc ., R_LARCH_NONE, x; nop",
    "debug": '.pushsection .debug_info,"",@progbits; .dword x; .popsection',
    "unused-section": '.pushsection .data.unused,"aw"; .p2align 3; .dword x; .popsection',
}
REFERENCES = ADDRESSES | TLS_ADDRESSES | CALLS | MENTIONS

# The section and the symbol type of each kind of definition that has a section.
KINDS = {
    "function": ('.text.x,"ax{}",@progbits', "function"),
    "ifunc": ('.text.x,"ax{}",@progbits', "gnu_indirect_function"),
    "data": ('.data.x,"aw{}",@progbits', "object"),
    "rodata": ('.rodata.x,"a{}",@progbits', "object"),
    "notype": ('.data.x,"aw{}",@progbits', "notype"),
    "unique": ('.data.x,"aw{}",@progbits', "gnu_unique_object"),
    "bss": ('.bss.x,"aw{}",@nobits', "object"),
    "tdata": ('.tdata.x,"awT{}",@progbits', "tls_object"),
    "tbss": ('.tbss.x,"awT{}",@nobits', "tls_object"),
}
FAMILIES = {
    "code": {"function": 4, "ifunc": 1},
    "data": {"data": 6, "rodata": 1, "notype": 1, "unique": 1, "bss": 2, "common": 5, "absolute": 1},
    "tls": {"tdata": 3, "tbss": 1},
}
LIBRARIES = {"library": 5, "as-needed": 2, "indirect": 1.5}
ASSIGNMENTS = {
    "assignment": "x = {};",
    "hidden-assignment": "HIDDEN(x = {});",
    "provide": "PROVIDE(x = {});",
    "provide-hidden": "PROVIDE_HIDDEN(x = {});",
    "defsym": "--defsym=x={}",
}
OUTPUTS = {
    "static": ["-static"],
    "static-pie": ["-static", "-pie", "--no-dynamic-linker", "-z", "text"],
    "pie": ["-pie", "--dynamic-linker", LOADER],
    "dynamic": ["--dynamic-linker", LOADER],
    "shared": ["-shared", "-soname", "out"],
}
VERSION_SCRIPTS = {
    "nodes": "V1 { }; V2 { } V1;",
    "x-in-V1": "V1 { global: x; }; V2 { } V1;",
    "x-in-V2-rest-local": "V1 { }; V2 { global: x; local: *; } V1;",
    "all-in-V1": "V1 { global: *; }; V2 { } V1;",
    "x-local": "V1 { local: x; }; V2 { } V1;",
    "anonymous": "{ global: x; local: *; };",
}
ANY_OPTIONS = ["--gc-sections", "--no-relax", "-z now", "-z muldefs", "-u x", "--exclude-libs ALL"]
PROGRAM_OPTIONS = ["-E", "-E", "--export-dynamic-symbol=x", "-z nocopyreloc", "--allow-shlib-undefined"]
SHARED_OPTIONS = ["-Bsymbolic", "-Bsymbolic", "-Bsymbolic-functions", "-z defs"]
# Who reports an address. A provider's number is 1, 2 or 3.
HOST, ANCHOR, USER, FIRST_REFERENCE = 4, 5, 6, 10
NOT_CALLED = 0xFFF
R_LARCH_COPY = 4
MEANINGS = {2: "address", R_LARCH_COPY: "copy", 5: "address", 7: "tls", 9: "tls", 11: "tls", 14: "tls"}


def words(*parts):
    return " ".join(str(part) for part in parts if part and part not in ("global", "default"))


@dataclass
class Provider:
    number: int
    place: str
    kind: str
    binding: str = "global"
    visibility: str = "default"
    version: str = ""  # The operands of .symver, or in a library "script".
    section: str = ""  # "comdat" or "excluded"
    size: int = 8

    def __str__(self):
        size = self.kind == "common" and self.size
        version = self.version and f"[{self.version}]"
        kind = words(self.binding, self.visibility, self.section, self.kind, size, version)
        return f"#{self.number} {kind} in {self.place}"


@dataclass
class Plan:
    output: str
    partial: bool  # The objects go through -r first.
    options: list
    version_script: str
    tls: bool
    references: list
    binding: str
    visibility: str
    version: str
    relax: bool
    providers: list
    position: int  # Of the referring object, among the providers.
    user: str  # The binding of a library's reference to x, if there is such a library.
    host_defines: bool  # The program that loads a shared output has its own x.

    def __str__(self):
        reference = words(self.binding, self.visibility, self.version, "+".join(self.references))
        inputs = [str(provider) for provider in self.providers]
        inputs.insert(self.position, words("reference", reference, not self.relax and "unmarked"))
        inputs += [f"{self.user} reference in library"] * bool(self.user)
        script = self.version_script and f"versions={self.version_script}"
        host = self.host_defines and "preempted"
        return f"{words(self.partial and '-r then', self.output, *self.options, script, host)}: " + "; ".join(
            inputs
        )

    @property
    def position_independent(self):
        return self.output not in ("static", "dynamic")

    @property
    def calls(self):
        return any(name in CALLS for name in self.references)

    @property
    def has_early_archive(self):
        return any(provider.place == "archive" for provider in self.providers[: self.position])

    @property
    def has_common_and_library(self):
        in_library = any(provider.place in LIBRARIES for provider in self.providers)
        return in_library and any(provider.kind == "common" for provider in self.providers)

    @property
    def mixes_tls(self):
        return any((provider.kind in FAMILIES["tls"]) != self.tls for provider in self.providers)


def choose_provider(rng, number, family, static):
    places = {"object": 6, "archive": 4} | ({} if static else LIBRARIES)
    place = pick(rng, places | ({} if family == "tls" else dict.fromkeys(ASSIGNMENTS, 0.5)))
    if place in ASSIGNMENTS:
        return Provider(number, place, rng.choice(["absolute", "alias"]))
    provider = Provider(number, place, pick(rng, FAMILIES[family]), size=rng.choice([8, 16, 40]))
    provider.visibility = pick(rng, {"default": 14, "protected": 3, "hidden": 2, "internal": 0.5})
    if provider.kind not in ("common", "unique"):
        provider.binding = pick(rng, {"global": 2, "weak": 1})
    if provider.kind in KINDS and place not in LIBRARIES:
        provider.section = pick(rng, {"": 16, "comdat": 3, "excluded": 1})
    if provider.kind != "common" and rng.random() < (0.3 if place in LIBRARIES else 0.12):
        versions = ["impl, x@V1", "impl, x@@V1", "impl, x@@V2", "x, x@V1", "x, x@@@V2"]
        provider.version = rng.choice(versions + ["script"] * 3 * (place in LIBRARIES))
    return provider


def choose(rng):
    output = pick(rng, {"static": 2, "static-pie": 1, "pie": 3, "dynamic": 3, "shared": 4})
    static, shared = output.startswith("static"), output == "shared"
    family = pick(rng, {"code": 3, "data": 5, "tls": 2})
    providers = []
    for number in range(1, 1 + pick(rng, {0: 1, 1: 4, 2: 5, 3: 3})):
        own = family if rng.random() < 0.92 else rng.choice(list(FAMILIES))
        providers.append(choose_provider(rng, number, own, static))
    # Most position-independent links use what a compiler would, so that they get past the peers.
    usual = output not in ("static", "dynamic") and rng.random() < 0.55
    kinds = ["got", "got", "got-extreme", "word", "word-addend", "word-relro"] if usual else list(ADDRESSES)
    if family == "tls":
        # The peers so often fail on the pcaddi forms that they could not judge a choice of definitions.
        kinds = [name for name in TLS_ADDRESSES if "pcaddi" not in name or len(providers) == 1]
    elif family == "code":
        kinds += ["bl", "b", "call36", "tail36"] if usual else list(CALLS) * 2
    references = [rng.choice(kinds) for _ in range(pick(rng, {1: 3, 2: 1}))]
    if rng.random() < 0.08:
        references = [rng.choice(["declared", "none"] if family == "tls" else list(MENTIONS))]
    offered = ANY_OPTIONS + ([] if static else ["-z notext", "--dynamic-list=list"])
    offered += SHARED_OPTIONS * 2 if shared else [] if static else PROGRAM_OPTIONS * 2
    options = sorted({rng.choice(offered) for _ in range(pick(rng, {0: 5, 1: 4, 2: 1}))})
    if output in ("static", "dynamic") and rng.random() < 0.5:
        options.append("--image-base=0x200000")
    versioned = any(provider.version and provider.place not in LIBRARIES for provider in providers)
    scripted = not static and rng.random() < (0.9 if versioned else 0.2 if shared else 0.05)
    return Plan(
        output=output,
        partial=rng.random() < 0.12,
        options=options,
        version_script=rng.choice(list(VERSION_SCRIPTS)) if scripted else "",
        tls=family == "tls",
        references=references,
        binding=pick(rng, {"global": 2 if providers else 0.4, "weak": 1}),
        visibility=pick(rng, {"default": 16, "hidden": 2, "protected": 1, "internal": 0.3}),
        version="x@V1" if any(provider.version for provider in providers) and rng.random() < 0.25 else "",
        relax=rng.random() < 0.7,
        providers=providers,
        position=rng.randint(0, len(providers)) if rng.random() < 0.35 else 0,
        user=rng.choice(["strong", "strong" if family == "tls" else "weak"])
        if not static and rng.random() < 0.25
        else "",
        host_defines=shared and rng.random() < 0.4,
    )


def declaration(name, binding, visibility):
    return f".{binding} {name}\n" + (f".{visibility} {name}\n" if visibility != "default" else "")


def absolute_value(number):
    return 0x1200 + 0x10 * number


def definition(provider):
    name = f"impl{provider.number}" if provider.version.startswith("impl") else "x"
    text = declaration(name, provider.binding, provider.visibility)
    if provider.kind == "common":
        text += f".comm x, {provider.size}, 8\n"
    elif provider.kind == "absolute":
        text += f".set {name}, {absolute_value(provider.number)}\n"
    else:
        section, kind = KINDS[provider.kind]
        flag, group = {"": ("", ""), "comdat": ("G", ",group,comdat"), "excluded": ("e", "")}[
            provider.section
        ]
        body = f".word {0x03800004 | provider.number << 10}, 0x4c000020; .zero {provider.size - 8}"
        if "nobits" in section:
            body = f".zero {provider.size}"
        elif provider.kind == "ifunc":
            body = "pcaddi $a0, 2; ret; " + body
        # The padding keeps x from offset 0, where a lost offset would not show.
        text += f".section {section.format(flag)}{group}\n.p2align 3; .zero 8\n"
        text += f".type {name}, @{kind}\n{name}: {body}\n.size {name}, {provider.size}\n"
    if provider.version not in ("", "script"):
        text += f".symver {provider.version.replace('impl', name)}\n"
    return text


def probe(looks, constructor):
    """A function that reports the address that each piece of code gives."""
    text = ".text; .p2align 2; .globl probe; .hidden probe; .type probe, @function\n"
    text += "probe: addi.d $sp, $sp, -16; st.d $ra, $sp, 0\n"
    for who, code in looks.items():
        text += f"{code}\nmove $a1, $a0; li.w $a0, {who}; bl report\n"
    text += "ld.d $ra, $sp, 0; addi.d $sp, $sp, 16; ret\n"
    return text + '.section .init_array,"aw"; .p2align 3; .dword probe\n' * constructor


def referring_object(plan):
    looks = {}
    for who, name in enumerate(plan.references, FIRST_REFERENCE):
        code = REFERENCES[name]
        if name in MENTIONS:
            code += f"\nli.w $a0, {NOT_CALLED}"
        elif name in CALLS:
            code = f"li.w $a0, {NOT_CALLED}; {call_guard(plan)}\n{code}\n9:"
        looks[who] = code
    text = declaration("x", plan.binding, plan.visibility) + ".type x, @tls_object\n" * plan.tls
    text += f".symver x, {plan.version}\n" * bool(plan.version) + probe(looks, plan.output == "shared")
    if any(provider.kind == "alias" for provider in plan.providers):
        text += f".text; .globl anchor; .type anchor, @function; anchor: ori $a0, $zero, {ANCHOR}; ret\n"
    return assembled(text, plan.relax)


def call_guard(plan):
    """Skips a call that could land outside a function."""
    if not plan.providers or any(p.kind not in ("function", "ifunc", "alias") for p in plan.providers):
        return "bnez $a0, 9f"
    return "la.got $t0, x; beqz $t0, 9f" if plan.binding == "weak" else ""


@functools.cache
def runtime(start):
    options = ["-Os", "-fPIC", "-ffreestanding", "-fno-jump-tables", "-fno-asynchronous-unwind-tables"]
    command = [f"{TRIPLE}-gcc", *options, *["-DSTART"] * start, "-c", "runtime.c", "-o", "made"]
    return Recipe(command, {"runtime.c": Path(__file__).with_name("runtime.c").read_text()})


def usual_reference(tls):
    return TLS_ADDRESSES["gd"] if tls else ADDRESSES["got"]


def library(name, source, *options, **more):
    files = {"a.o": assembled(source), "runtime.o": runtime(False)} | more
    return linked(files, "-shared", "-soname", name, *options)


def providing_library(name, provider):
    """On loading, it reports which x it sees itself."""
    source = definition(provider)
    # GNU ld, which builds the libraries, cannot be trusted with references to these.
    unsafe = provider.kind == "absolute" or (provider.kind == "ifunc" and provider.visibility != "default")
    if provider.version in ("", "script") and not unsafe:
        source += probe({provider.number: usual_reference(provider.kind in FAMILIES["tls"])}, True)
    if not provider.version:
        return library(name, source)
    script = VERSION_SCRIPTS["x-in-V1" if provider.version == "script" else "nodes"]
    return library(name, source, "--version-script=v.map", **{"v.map": script})


def host(plan):
    """The program that loads a shared output, and reports its own view of x."""
    own = definition(Provider(HOST, "object", "tdata" if plan.tls else "data"))
    if not plan.tls and plan.calls:
        own = definition(Provider(HOST, "object", "function"))
    look = probe({HOST: usual_reference(plan.tls)}, False)
    # A missing thread-local symbol has no null address to report.
    source = own + look if plan.host_defines else probe({}, False) if plan.tls else ".weak x\n" + look
    files = {"a.o": assembled(source), "runtime.o": runtime(True), "out": library("out", own)}
    return linked(files, *OUTPUTS["pie"])


def add_provider(provider, files):
    """Makes the provider's files, and gives its arguments."""
    number, place = provider.number, provider.place
    if place in ASSIGNMENTS:
        text = ASSIGNMENTS[place].format("anchor" if provider.kind == "alias" else absolute_value(number))
        if place == "defsym":
            return [text]
        files[f"{number}.ld"] = text + "\n"
        return [f"{number}.ld"]
    if place == "object":
        files[f"{number}.o"] = assembled(definition(provider))
        return [f"{number}.o"]
    if place == "archive":
        source = definition(provider) + f".data; .globl member{number}; .hidden member{number}\n"
        member = {"member.o": assembled(source + f"member{number}: .dword 0\n")}
        files[f"lib{number}.a"] = Recipe([f"{TRIPLE}-ar", "rcsD", "made", "member.o"], member)
        return [f"lib{number}.a"]
    name = f"lib{number}.so"
    files[name] = providing_library(name, provider)
    if place == "indirect":
        outer = f"libneeds{number}.so"
        files[outer] = library(outer, "", **{name: files[name]})
        return [outer]
    return ["--as-needed", name, "--no-as-needed"] if place == "as-needed" else [name]


def generate(rng):
    plan = choose(rng)
    shared = plan.output == "shared"
    files = {"reference.o": referring_object(plan), "runtime.o": runtime(not shared)}
    groups = [add_provider(provider, files) for provider in plan.providers]
    groups.insert(plan.position, ["reference.o"])
    inputs = [word for group in groups for word in group]
    if plan.user:
        source = ".weak x\n" * (plan.user == "weak") + probe({USER: usual_reference(plan.tls)}, True)
        files["libuser.so"] = library("libuser.so", source)
        inputs.insert(rng.choice([0, len(inputs)]), "libuser.so")
    if plan.output == "dynamic":
        # Without any library, lld names a loader but writes no dynamic section.
        files["libempty.so"] = library("libempty.so", "")
        inputs.append("libempty.so")
    options = OUTPUTS[plan.output] + " ".join(plan.options).split() + ["-rpath-link", "."]
    if "--dynamic-list=list" in options:
        files["list"] = rng.choice(["{ x; };\n", "{ other; };\n"])
    if plan.version_script:
        files["versions.map"] = VERSION_SCRIPTS[plan.version_script] + "\n"
        options += ["--version-script=versions.map", "--undefined-version"]
    steps = []
    if plan.partial:
        early = [word for word in inputs if word.endswith((".o", ".a"))]
        steps.append(["-r", *early, "-o", "{}/partial.o"])
        inputs = ["{}/partial.o", *(word for word in inputs if word not in early)]
    steps.append([*options, "runtime.o", *inputs, "-o", "{}/out"])
    if shared:
        files["host"] = host(plan)
    return Case(plan, files, steps, None if plan.mixes_tls else "./host" if shared else "{}/out")


def is_x(symbol):
    return symbol.name.partition("@")[0] == "x"


def describe(symbol):
    if symbol.section == elf.SHN_ABS:
        # Its type and size are left over from whatever it replaced.
        return words(symbol.name, symbol.binding, symbol.visibility, f"at {symbol.value:#x}")
    if symbol.section == elf.SHN_UNDEF:
        return words(symbol.name, "undefined", symbol.binding, symbol.visibility)
    where = symbol.section == elf.SHN_COMMON and "common"
    size = symbol.type not in ("func", "ifunc") and f"size {symbol.size}"
    return words(symbol.name, symbol.binding, symbol.visibility, symbol.type, where, size)


def observe_run(plan, ran, verdict):
    if ran.status and (cause := re.search("undefined symbol|not found", ran.errors)):
        verdict.facts["loader"] = cause[0]
        return
    if ran.status:
        verdict.defects["bad address"] = f"status {ran.status} {ran.errors.strip()[:80]}"
        return
    verdict.facts["loader"] = "loads"
    addresses = {}
    for who, address, word in struct.iter_unpack("<3Q", ran.output):
        reference = plan.references[who - FIRST_REFERENCE] if who >= FIRST_REFERENCE else None
        viewer = {HOST: "host", USER: "user library"}.get(who, f"library:{who}")
        viewer = f"reference:{reference}" if reference else viewer
        if address < 0x10000:
            seen = f"#{address}" if reference in CALLS else f"{address:#x}" if address else "null"
            if reference not in CALLS | MENTIONS and address not in (0, *map(absolute_value, (1, 2, 3))):
                verdict.defects["bad address"] = f"{viewer} gets {address:#x}"
        elif word & ~0x1C00 == 0x03800004:
            seen = f"#{word >> 10 & 7}"
            addresses.setdefault(seen, {})[viewer] = address
        elif word == 0:
            seen = "zeros"
            addresses.setdefault(seen, {})[viewer] = address
        else:
            seen = "something else"
            verdict.defects["bad address"] = f"{viewer} finds {word:#x}"
        verdict.facts[f"seen by {viewer}"] = seen
    for seen, views in addresses.items():
        if seen == "zeros":
            verdict.facts["copies of zeroed x"] = len(set(views.values()))
        elif len(set(views.values())) > 1:
            verdict.defects["two addresses"] = f"{seen} by {', '.join(views)}"


def has_definition(plan, output):
    """Something that is loaded defines the x that the references mean."""
    offered = [
        provider
        for provider in plan.providers
        if provider.visibility in ("default", "protected") and not provider.version.endswith("x@V1")
    ]
    loaded = any(f"{provider.number}.so" in name for provider in offered for name in output.needed)
    own = any(is_x(symbol) and symbol.section != elf.SHN_UNDEF for symbol in output.symbols)
    return own or (plan.visibility == "default" and (loaded or plan.host_defines))


def observe_dynamic(plan, output, facts):
    symbols, rows = output.dynamic_symbols, [row for row in output.dynamic_relocations if row.symbol]
    copied = {row.symbol for row in rows if row.type == R_LARCH_COPY}
    used = {row.symbol for row in rows}
    exports, imports, others = [], [], set()
    for n, symbol in enumerate(symbols):
        if symbol.section == elf.SHN_UNDEF:
            imports += [describe(symbol)] * (is_x(symbol) and n in used)
        elif symbol.binding != "local" and is_x(symbol):
            # The loader binds to a copy whether it is weak or not.
            exports.append(describe(symbol._replace(binding="global") if n in copied else symbol))
        elif symbol.binding != "local":
            others.add(symbol.name.partition("@")[0])

    def binds_to_itself(symbol):
        symbolic = "-Bsymbolic" in plan.options and symbol.binding != "unique"
        fixed = plan.output != "shared" or symbol.visibility != "default" or symbolic
        return symbol.section != elf.SHN_UNDEF and fixed

    # What the loader has no choice in comes and goes with relaxation. The run shows whether it is right.
    choices = [row for row in rows if row.type == R_LARCH_COPY or not binds_to_itself(symbols[row.symbol])]
    meanings = {f"{MEANINGS.get(row.type, row.type)} of {symbols[row.symbol].name}" for row in choices}
    facts["needed"] = output.needed
    facts["exports"], facts["imports"], facts["relocations"] = (
        sorted(exports),
        sorted(imports),
        sorted(meanings),
    )
    facts["text relocations"] = elf.DT_TEXTREL in output.tags or bool(output.tags.get(elf.DT_FLAGS, 0) & 4)
    facts["other exports"] = sorted(others)


def observe(plan, images, ran):
    verdict, output = Verdict(), elf.Elf(images[-1])
    facts = verdict.facts
    # A thread-local symbol that nothing defines has no particular address.
    if ran and (not plan.tls or has_definition(plan, output)):
        observe_run(plan, ran, verdict)
    facts["members"] = sorted(symbol.name for symbol in output.symbols if symbol.name.startswith("member"))
    observe_dynamic(plan, output, facts)
    defined = [symbol for symbol in output.symbols if is_x(symbol) and symbol.section != elf.SHN_UNDEF]
    facts["defined"] = bool(defined)
    variables = [symbol for symbol in defined if symbol.type in ("object", "tls")]
    if sizes := {symbol.size for symbol in variables if symbol.section != elf.SHN_ABS}:
        facts["size"] = max(sizes)
    if plan.partial:
        facts["after -r"] = sorted(describe(symbol) for symbol in elf.Elf(images[0]).symbols if is_x(symbol))
    return verdict


if __name__ == "__main__":
    sys.exit(main(sys.modules[__name__]))
