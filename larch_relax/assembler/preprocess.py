"""Running the C preprocessor over a `.S` file that needs it."""

import codecs
import os
import re
import shlex
import subprocess

from larch_relax.assembler.options import Options
from larch_relax.errors import Diagnostic, error
from larch_relax.files import note_input

_NEEDS_PREPROCESSOR = re.compile(
    rb"^[ \t]*#[ \t]*(include|define|undef|if|ifdef|ifndef|error)\b|\b__(loongarch|ASSEMBLER__|LP64__|ELF__)",
    re.MULTILINE,
)
_ENTERS_FILE = re.compile(rb'^# \d+ "((?:[^"\\\n]|\\[\\"nt0-7])*)" 1\b', re.MULTILINE)
_DEFAULT_COMMAND = ("cpp", "-undef", "-nostdinc", "-x", "assembler-with-cpp")
_FLOAT_MACROS = {"s": ("soft", 0), "f": ("single", 32), "d": ("double", 64)}


def needs_preprocessor(source: bytes, options: Options) -> bool:
    return bool(
        options.preprocessor_arguments or _NEEDS_PREPROCESSOR.search(source.removeprefix(codecs.BOM_UTF8))
    )


def target_macros(options: Options) -> list[str]:
    bits = options.bits
    float_kind, float_bits = _FLOAT_MACROS[options.abi[-1]]
    macros = ["__loongarch__", "__ELF__", f"__loongarch_grlen={bits}", f"__loongarch_frlen={float_bits}"]
    macros += [f"__loongarch_{float_kind}_float", *(["__loongarch_hard_float"] if float_bits else [])]
    macros += (
        ["__loongarch64", "__loongarch_lp64", "__LP64__", "_LP64"]
        if bits == 64
        else ["__loongarch_ilp32", "__ILP32__"]
    )
    macros += ["_LOONGARCH_SZINT=32", f"_LOONGARCH_SZLONG={bits}", f"_LOONGARCH_SZPTR={bits}"]
    return [*macros, f"__SIZEOF_POINTER__={bits // 8}", f"__SIZEOF_LONG__={bits // 8}"]


def preprocess(path: str, options: Options, included: list[str]) -> tuple[bytes, list[Diagnostic]]:
    """Gives the text to assemble, and what the preprocessor warned of. Adds its headers to `included`."""
    try:
        command = shlex.split(os.environ.get("CPP", ""), posix=os.name == "posix") or list(_DEFAULT_COMMAND)
    except ValueError as cause:
        raise error(path, f"cannot split $CPP into words: {str(cause).lower()}") from None
    for macro in target_macros(options):
        # A cross preprocessor in $CPP has its own definitions, which it would warn about replacing.
        command += [f"-U{macro.partition('=')[0]}", f"-D{macro}"]
    command += [f"-I{os.fspath(folder)}" for folder in options.include_dirs]
    command += [*options.preprocessor_arguments, os.path.join(".", path) if path.startswith("-") else path]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as cause:
        reason = f"this file needs the C preprocessor, but '{command[0]}' cannot be run: {cause.strerror}"
        raise error(path, reason, "Install one, or name it in the environment variable CPP.") from None
    for header in dict.fromkeys(_ENTERS_FILE.findall(result.stdout)):
        name = os.fsdecode(codecs.decode(header, "unicode_escape").encode("latin-1"))
        # Markers also name what is no file, such as <built-in>.
        if os.path.isfile(name):
            note_input(name)
            included.append(name)
    said = tuple(os.fsdecode(result.stderr).splitlines())
    if result.returncode:
        raise error(path, "the C preprocessor failed", *said)
    if said and options.fatal_warnings:
        raise error(path, "the C preprocessor gave warnings", *said)
    return result.stdout, [Diagnostic(path, "from the C preprocessor", said, "warning")] if said else []
