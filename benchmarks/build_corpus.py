"""Compiles the corpus with the peers, once."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from benchmarks import sources
from benchmarks.corpus import FLAVOURS, GCC, ROOT, TRIPLE, WITH_ASSEMBLY, output_of

MARKER = ROOT / "built"


def compile_source(flavour, flags, source, folder):
    compiler, output = FLAVOURS[flavour], folder / f"{source.stem}.o"
    folder.mkdir(parents=True, exist_ok=True)
    if flavour not in WITH_ASSEMBLY:
        subprocess.run([*compiler, *flags, "-w", "-c", source, "-o", output], check=True)
        return
    assembly = output.with_suffix(".s")
    subprocess.run([*compiler, *flags, "-w", "-S", source, "-o", assembly], check=True)
    assembler = [word for word in compiler if word != "-g"]
    subprocess.run([*assembler, "-w", "-Wa,--no-warn", "-c", assembly, "-o", output], check=True)


def linker_arguments(driver_command, folder):
    """What the driver would pass to its linker, less the output and GCC's LTO plugin."""
    plan = subprocess.run([*driver_command, "-###"], cwd=folder, capture_output=True, text=True, check=True)
    link_line = [line for line in plan.stderr.splitlines() if line.startswith(" ")][-1]
    words = iter(shlex.split(link_line)[1:])
    for word in words:
        if word in ("-plugin", "-o"):
            next(words)
        elif not word.startswith("-plugin-opt"):
            yield word


def write_response_file(path, driver_command):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{word}\n" for word in linker_arguments(driver_command, path.parent)))


def record_links(compiler, libraries, folder):
    objects = sorted(path.name for path in folder.glob("*.o"))
    for kind in ("static", "pie"):
        write_response_file(folder / f"{kind}.rsp", [*compiler, f"-{kind}", *objects, *libraries])
    reference = folder / "reference"
    subprocess.run([f"{TRIPLE}-ld", "@static.rsp", "-o", reference], cwd=folder, check=True)
    expected = output_of(reference)
    if expected is None:
        raise RuntimeError(f"{reference}, linked by GNU ld, does not run")
    (folder / "expected.txt").write_bytes(expected)
    reference.unlink()


def build_corpus():
    sources.download()
    shutil.copyfile(sources.DRIVERS / "check.lua", ROOT / "check.lua")
    programs = [
        (flavour, recipe, ROOT / flavour / name)
        for name, recipe in sources.recipes().items()
        for flavour in FLAVOURS
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [
            pool.submit(compile_source, flavour, recipe.flags, source, folder)
            for flavour, recipe, folder in programs
            for source in recipe.sources
        ]
    for job in jobs:
        job.result()
    for flavour, recipe, folder in programs:
        record_links(FLAVOURS[flavour], recipe.libraries, folder)
    sqlite = ["../gcc-g/sqlite/sqlite3.o", "../gcc-g/sqlite/sqlite_main.o"]
    libraries = ["-Wl,--whole-archive", "-lstdc++", "-Wl,--no-whole-archive", "-lm"]
    write_response_file(ROOT / "large/large.rsp", [*GCC, "-static", *sqlite, *libraries])
    MARKER.touch()
