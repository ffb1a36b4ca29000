"""Further inputs that are large in one way each, written as those of `shape_inputs.py` are."""

import subprocess

from benchmarks.corpus import TRIPLE
from benchmarks.shape_inputs import NEXT, OWN, assemble, function, objects, own_section, script, variable


def local_functions(folder, count):
    """Each is aligned, calls its neighbour, and stays in the symbol table."""
    piece = ".p2align 4\n.type {0}, @function\n{0}: call36 helper_{1}\nret\n.size {0}, . - {0}\n"
    return objects(folder, count // 2000, (piece.format(f"helper_{n}", n ^ 1) for n in range(2000)))


def macro_groups(folder, count):
    """As -g3 makes: COMDAT groups of debug data, which every object has and refers to."""
    group = '.section .debug_macro, "G", @progbits, wm4.header{0}.h, comdat\n.Lm{0}: .fill 40, 1, 1\n'
    lines = [function(f"f{OWN}"), *(group.format(n) for n in range(500))]
    lines += ['.section .debug_macro, "", @progbits\n', *(f".4byte .Lm{n}\n" for n in range(500))]
    lines += ['.section .debug_info, "", @progbits\n', f".8byte f{OWN}\n" * 2000]
    return objects(folder, count // 500, lines)


def merged_sections(folder, count):
    """As -fdata-sections makes: each function has its strings in a section of their own."""
    text = (
        '.section .rodata.f{0}_{1}.str1.8, "aMS", @progbits, 1\n.p2align 3\n.L{1}: .asciz "text {1} of {0}"\n'
    )
    lines = (text.format(OWN, n) + own_section(f"f{OWN}_{n}", f"la.pcrel $a0, .L{n}\n") for n in range(1000))
    return objects(folder, count // 1000, lines)


def link_order(folder, count):
    """As -fpatchable-function-entry makes."""
    entry = '.section __patchable_function_entries, "awo", @progbits, {0}\n.p2align 3\n.8byte {0}\n'
    lines = (own_section(f"f{OWN}_{n}") + entry.format(f"f{OWN}_{n}") for n in range(1000))
    return objects(folder, count // 1000, lines)


def constructors(folder, count):
    entry = '.section .init_array.{0:05}, "aw"\n.p2align 3\n.8byte {1}\n'
    lines = (entry.format(n * 37 % 1000, f"f{OWN}_{n}") + own_section(f"f{OWN}_{n}") for n in range(1000))
    return objects(folder, count // 1000, lines)


def thin_archive(folder, count):
    start, *members = objects(
        folder, count, [function(f"f{OWN}_{n}", f"call36 f{NEXT}_{n}\n") for n in range(10)], "bl f00000_0\n"
    )
    (folder / "members").write_text("\n".join(members))
    subprocess.run(["llvm-ar-22", "rcsT", "thin.a", "@members"], cwd=folder, check=True)
    return [start, "thin.a"]


def thread_locals(folder, count):
    """Each is reached in three ways, in a shared library."""
    uses = "".join(f"la.tls.{model} $a0, t{NEXT}_{{0}}\n" for model in ("gd", "ie", "desc"))
    own = '.section .tbss, "awT", @nobits\n.globl {0}\n.type {0}, @tls_object\n{0}: .skip 8\n.text\n'
    lines = (own.format(f"t{OWN}_{n}") + uses.format(n) for n in range(1000))
    return ["-shared", *objects(folder, count // 1000, lines)]


def ifuncs(folder, count):
    piece = ".globl {0}\n.type {0}, @gnu_indirect_function\n{0}: call36 {1}\nla.got $a0, {1}\n"
    return objects(folder, count // 1000, (piece.format(f"f{OWN}_{n}", f"f{NEXT}_{n}") for n in range(1000)))


def symver(folder, count):
    """As in a C library: each function has an old version and a default one."""
    both = ".symver old{0}, api{0}@V1\n.symver new{0}, api{0}@@V2\n"
    names = [f"{OWN}_{n}" for n in range(1000)]
    lines = (function(f"old{name}") + function(f"new{name}") + both.format(name) for name in names)
    versions = script(folder, "V1 { global: api*; local: *; }; V2 { global: api*; } V1;")
    return ["-shared", "--version-script", versions, *objects(folder, count // 1000, lines)]


def wraps(folder, count):
    lines = [function(f"f{OWN}_{n}", f"call36 f{NEXT}_{n}\n") for n in range(200)]
    lines += [function(f"__wrap_f{OWN}_{n}", f"call36 __real_f{OWN}_{n}\n") for n in range(10)]
    wrapped = (f"--wrap=f{file:05}_{n}" for file in range(count // 10) for n in range(10))
    return [*wrapped, *objects(folder, count // 10, lines)]


def section_bounds(folder, count):
    table = '.section table{0}, "aw"\n.8byte __start_table{0}, __stop_table{0}\n'
    return objects(folder, count // 100, (table.format(f"{OWN}_{n}") for n in range(100)))


def compressed_debug_data(folder, megabytes):
    """Each object has 1 MB."""
    lines = [function(f"f{OWN}"), '.section .debug_info, "", @progbits\n']
    lines += [f".8byte f{OWN}\n.fill 7, 8, {n * n}\n" for n in range(16_384)]
    names = objects(folder, megabytes, lines)
    command = [f"{TRIPLE}-objcopy", "--compress-debug-sections=zlib"]
    for name in names:
        subprocess.run([*command, name], cwd=folder, check=True)
    return names


def one_object(folder, count):
    """With more sections than the ELF header can count, as LTO or a unity build makes."""
    lines = [own_section(f"f{n}", f"call36 f{n ^ 1}\n") for n in range(count)]
    return ["-e", "f0", assemble(folder, "unity.o", lines)]


def pointers(folder, count):
    lines = [".data\n.p2align 3\n", variable(f"v{OWN}"), f".8byte v{NEXT}\n" * 10_000]
    return ["-pie", *objects(folder, count // 10_000, lines)]


def blobs(folder, megabytes):
    """Each object has 50 MB of constants."""
    return objects(folder, megabytes // 50, [".section .rodata\n.fill 6250000, 8, 0x123456\n"])


def cxx_patterns(folder, count):
    """A version script picks from them by their names in C++."""
    lines = (function(f"_ZN6m{OWN}6Widget7call{n:03}EPKci") for n in range(1000))
    patterns = "".join(f"m{file:05}::Widget::call1*;\n" for file in range(count // 1000))
    versions = script(folder, f'V1 {{ global: extern "C++" {{ {patterns} }}; local: *; }};')
    return ["-shared", "--version-script", versions, *objects(folder, count // 1000, lines)]


def ordered_functions(folder, count):
    """A profile orders half of them."""
    lines = (own_section(f"f{OWN}_{n}", f"call36 f{NEXT}_{n}\n") for n in range(1000))
    hot = "".join(f"f{file:05}_{n}\n" for n in range(0, 1000, 2) for file in range(count // 1000))
    return [f"--symbol-ordering-file={script(folder, hot)}", *objects(folder, count // 1000, lines)]
