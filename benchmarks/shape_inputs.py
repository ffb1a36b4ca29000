"""Inputs that are large in one way each, at the size that large projects have.

Each function writes its files into a folder, and gives the linker's arguments. To be quick, it assembles one
object and copies it: in each copy, OWN becomes the copy's number, and NEXT that of the one after it.
"""

import subprocess

from benchmarks.bench import GNU_AS
from benchmarks.corpus import TRIPLE

OWN, NEXT = "QQQQQ", "ZZZZZ"
START = ".text\n.globl _start\n_start:\n"


def assemble(folder, name, lines):
    source = "".join(lines) + '.section .note.GNU-stack, "", @progbits\n'
    subprocess.run([*GNU_AS, "-o", name], input=source, text=True, cwd=folder, check=True)
    return name


def copies_of(template, count):
    data, names = template.read_bytes(), [f"{number:05}{template.suffix}" for number in range(count)]
    for number, name in enumerate(names):
        own, following = b"%05d" % number, b"%05d" % ((number + 1) % count)
        template.with_name(name).write_bytes(
            data.replace(OWN.encode(), own).replace(NEXT.encode(), following)
        )
    return names


def objects(folder, count, lines, start="ret\n"):
    copies = copies_of(folder / assemble(folder, "template.o", lines), count)
    return [assemble(folder, "start.o", [START, start]), *copies]


def function(name, body=""):
    return f".globl {name}\n.type {name}, @function\n{name}:\n{body}ret\n.size {name}, . - {name}\n"


def variable(name):
    return f".globl {name}\n.type {name}, @object\n.size {name}, 8\n{name}: .dword 1\n"


def own_section(name, body=""):
    return f'.section .text.{name}, "ax"\n.p2align 2\n{function(name, body)}'


def script(folder, text):
    (folder / "script").write_text(text)
    return "script"


def comdats(folder, count):
    """Each object has 1,000. A quarter are the same in every object, and the rest call the next object's."""

    def name(number, owner):
        argument = "Shared" if number % 4 == 0 else f"T{owner}"
        return f"_ZN7project6detail9containerI{argument}E6methodILi{number}EEEvv"

    def inline_function(number):
        own, callee = name(number, OWN), name(number if number % 4 else (number + 4) % 1000, NEXT)
        return (
            f'.section .text.{own}, "axG", @progbits, {own}, comdat\n.p2align 2\n.weak {own}\n'
            f".type {own}, @function\n{own}:\n.cfi_startproc\naddi.d $sp, $sp, -16\n.cfi_def_cfa_offset 16\n"
            f"st.d $ra, $sp, 8\n.cfi_offset 1, -8\ncall36 {callee}\nld.d $ra, $sp, 8\n.cfi_restore 1\n"
            f"addi.d $sp, $sp, 16\n.cfi_def_cfa_offset 0\nret\n.cfi_endproc\n.size {own}, . - {own}\n"
        )

    calls = "".join(f"call36 {name(number, '00000')}\n" for number in range(0, 1000, 2))
    return ["--eh-frame-hdr", *objects(folder, count // 1000, map(inline_function, range(1000)), calls)]


def exports(folder, count):
    lines = (function(f"api{n % 200}_module{OWN}_call{n}") for n in range(1000))
    return ["-shared", *objects(folder, count // 1000, lines)]


def export_names(count):
    return [f"api{n % 200}_module{file:05}_call{n}" for file in range(count // 1000) for n in range(1000)]


def exact_exports(folder, count):
    names = "".join(f"{name};\n" for name in export_names(count))
    return [
        *exports(folder, count),
        "--version-script",
        script(folder, f"V1 {{ global: {names} local: *; }};"),
    ]


def pattern_exports(folder, count):
    """Half have their fixed text at the start, and half in the middle."""
    patterns = "".join(f"api{n}_*;\n" if n % 2 else f"*pi{n}_module*_call*;\n" for n in range(200))
    return [*exports(folder, count), "--version-script", script(folder, f"V1 {{ {patterns} local: *; }};")]


def many_versions(folder, count):
    names = export_names(100 * count)
    nodes = (f"V{n} {{ {'; '.join(names[n::count])}; }} {f'V{n - 1}' if n else ''};\n" for n in range(count))
    return [*exports(folder, 100 * count), "--version-script", script(folder, "".join(nodes))]


def debug_data(folder, megabytes):
    """Each object has 4 MB, with a relocation for every 64 bytes."""
    lines = [function(f"f{OWN}", "".join(f".Lc{n}: call36 f{NEXT}\n" for n in range(1001)))]
    lines += ['.section .debug_str, "MS", @progbits, 1\n']
    lines += [f'.Ls{n}: .asciz "member_{n}_of_{OWN if n % 4 == 0 else "header"}"\n' for n in range(4000)]
    lines += ['.section .debug_info, "", @progbits\n']
    lines += [f".4byte .Ls{n % 4000}\n.8byte .Lc{n % 1000}\n.fill 116, 1, 7\n" for n in range(23_000)]
    lines += ['.section .debug_line, "", @progbits\n']
    lines += [f".2byte .Lc{n % 1000 + 1} - .Lc{n % 1000}\n.fill 126, 1, 9\n" for n in range(7_500)]
    return objects(folder, megabytes // 4, lines)


def merged_strings(folder, count):
    """Each object has 10,000, and the address of each. Half of them are the same in every object."""
    lines = ['.section .rodata.str1.1, "aMS", @progbits, 1\n']
    lines += [f'.L{n}: .asciz "message {n} from {OWN if n % 2 else "a header"}"\n' for n in range(10_000)]
    return objects(folder, count // 10_000, [*lines, ".data\n", *(f".dword .L{n}\n" for n in range(10_000))])


def libraries(folder, count, lines):
    """Linkers read .dynsym, so the copies' stale hash tables do no harm."""
    command = [f"{TRIPLE}-ld", "-shared", "-soname", f"{OWN}.so", "-o", "template.so"]
    subprocess.run([*command, assemble(folder, "library.o", lines)], cwd=folder, check=True)
    return copies_of(folder / "template.so", count)


def shared_libraries(folder, count):
    """Each has 2,000 functions, of which the program calls 200, and calls the next library."""
    lines = [function(f"library{OWN}_f{n}", f"bl library{NEXT}_f{n}\n" * (n < 50)) for n in range(2000)]
    calls = [f"bl library{file:05}_f{n}\n" for file in range(count) for n in range(0, 2000, 10)]
    start = assemble(folder, "start.o", [START, *calls])
    return ["-pie", start, "--as-needed", *libraries(folder, count, lines)]


def copy_relocations(folder, count):
    """From 20 libraries. GNU ld has none for LoongArch."""
    lines = [".data\n", *(variable(f"v{OWN}_{n}") for n in range(count // 20))]
    uses = [f"la.pcrel $a0, v{file:05}_{n}\n" for file in range(20) for n in range(count // 20)]
    return [assemble(folder, "start.o", [START, *uses]), *libraries(folder, 20, lines)]


def archive_group(folder, count):
    """Each has ten members, and needs the one before it on the command line."""
    members = []
    for member in range(10):
        lines = (function(f"f{OWN}_{member}_{n}", f"call36 f{NEXT}_{member}_{n}\n") for n in range(10))
        members.append(assemble(folder, f"member{member}.o", lines))
    subprocess.run([f"{TRIPLE}-ar", "rcs", "template.a", *members], cwd=folder, check=True)
    start = assemble(folder, "start.o", [START, *(f"call36 f00000_{member}_0\n" for member in range(5))])
    return [start, "--start-group", *reversed(copies_of(folder / "template.a", count)), "--end-group"]


def file_rules(folder, count):
    files = objects(folder, count // 10, (own_section(f"f{OWN}_{n}", f"bl f{NEXT}_{n}\n") for n in range(10)))
    rules = "".join(f"*{file}(.text.f{file[:-2]}_{n})\n" for n in range(10) for file in files[1:])
    return [*files, "-T", script(folder, f"SECTIONS {{ .text 0x10000 : {{ *(.text)\n{rules} }} }}")]


def many_files(folder, count):
    body = f".cfi_startproc\nla.pcrel $a0, .Ltext\nla.got $a1, v{NEXT}\ncall36 f{NEXT}_0\n.cfi_endproc\n"
    lines = [f'.file "{OWN}.c"\n', *(function(f"f{OWN}_{n}", body) for n in range(5))]
    lines += [f'.section .rodata.str1.1, "aMS", @progbits, 1\n.Ltext: .asciz "file {OWN}"\n']
    return objects(folder, count, [*lines, ".data\n", variable(f"v{OWN}")])


def output_sections(folder, count):
    piece = '.section code_{0}_{2}, "ax"\n.globl f{0}_{2}\nf{0}_{2}: call36 f{1}_{2}\nret\n'
    return objects(folder, count // 100, (piece.format(OWN, NEXT, n) for n in range(100)))


def long_names(folder, count):
    """Of 4,000 bytes, which differ only near the end."""
    stem = "_ZN" + "9templatedI" * 362
    lines = (own_section(f"{stem}{OWN}_{n}", f"call36 {stem}{NEXT}_{n}\n") for n in range(100))
    return ["-shared", *objects(folder, count // 100, lines)]


def script_symbols(folder, count):
    """Half are offered addresses, as in the list of a ROM's functions, and half are aliases."""
    lines = (f"PROVIDE(rom{n} = {4 * n});\nalias{n} = v{n} + 4;\n" for n in range(count // 2))
    uses = (f"{variable(f'v{n}')}.dword rom{n // 2}, alias{n}\n" for n in range(count // 2))
    return [assemble(folder, "start.o", [START, "ret\n.data\n", *uses]), script(folder, "".join(lines))]


def commons(folder, count):
    lines = (f".comm c{OWN}_{n}, {8 + n % 64}, 8\n.comm c{NEXT}_{n}, 16, 8\n" for n in range(1000))
    return objects(folder, count // 1000, lines)


def got_entries(folder, count):
    """Each function has a GOT entry, a PLT entry and a pointer that the loader fills in."""
    lines = [function(f"f{OWN}_{n}", f"la.got $a0, f{NEXT}_{n}\ncall36 f{NEXT}_{n}\n") for n in range(1000)]
    lines += [".data\n", *(f".dword f{OWN}_{n}\n" for n in range(1000))]
    return ["-shared", *objects(folder, count // 1000, lines)]
