"""Preprocessing a source, with the built-in C preprocessor or the one that $CPP names."""

import codecs
import os
import re
import shlex

from larch_relax.assembler.encoding import decode, encode
from larch_relax.assembler.options import Options
from larch_relax.assembler.sources import SourceFile
from larch_relax.errors import Diagnostic, error, warnings_or_raise
from larch_relax.files import note_input
from larch_relax.preprocessor.directives import Preprocessor

_ENTERS_FILE = rb'(?m)^# \d+ "((?:[^"\\\n]|\\[\\"nt0-7])*)" 1\b'
_FLOAT_MACROS = {"s": ("soft", 0), "f": ("single", 32), "d": ("double", 64)}
_STANDARD_MACROS = ("__ASSEMBLER__", "__STDC__", "__STDC_HOSTED__")
_FLAGS = ("-D", "-U", "-include")


def target_macros(options: Options) -> list[str]:
    """Those of the ABI, and those of Loongson's GCC 8, which sources for LA32R test."""
    bits = options.bits
    float_kind, float_bits = _FLOAT_MACROS[options.abi[-1]]
    model = options.abi[:-1]
    macros = ["__loongarch__", "__ELF__", f"__loongarch{bits}", f"__loongarch_{model}"]
    macros += ["__loongarch32r"] if options.machine == "la32r" else []
    macros += [f"__loongarch_grlen={bits}", f"__loongarch_xlen={bits}", f"__loongarch_frlen={float_bits}"]
    macros += [f"__loongarch_{float_kind}_float", *(["__loongarch_hard_float"] if float_bits else [])]
    abi = "_ABILP64=3" if bits == 64 else "_ABILP32=1"
    macros += [f"__{model.upper()}__", f"_{model.upper()}", abi, f"_LOONGARCH_SIM={abi.partition('=')[0]}"]
    macros += ["_LOONGARCH_SZINT=32", f"_LOONGARCH_SZLONG={bits}", f"_LOONGARCH_SZPTR={bits}"]
    macros += ["__CHAR_BIT__=8", "__SIZEOF_SHORT__=2", "__SIZEOF_INT__=4", "__SIZEOF_LONG_LONG__=8"]
    macros += [f"__SIZEOF_{type}__={bits // 8}" for type in ("LONG", "POINTER", "SIZE_T")]
    macros += ["__ORDER_LITTLE_ENDIAN__=1234", "__ORDER_BIG_ENDIAN__=4321"]
    return [
        *macros,
        "__BYTE_ORDER__=__ORDER_LITTLE_ENDIAN__",
        "__USER_LABEL_PREFIX__=",
        "__REGISTER_PREFIX__=$",
    ]


def preprocess(
    source: SourceFile, options: Options, included: list[str], form: str = "marked"
) -> tuple[bytes, list[Diagnostic]]:
    """Gives the text and the warnings, and adds the headers to `included`.

    `form` is "marked" for text with line markers, "plain" for text without, or "macros" for the definitions.
    """
    try:
        command = shlex.split(os.environ.get("CPP", ""), posix=os.name == "posix")
    except ValueError as cause:
        raise error(source.name, f"cannot split $CPP into words: {str(cause).lower()}") from None
    if command:
        text, warnings = _run_command(command, source, options, included, form)
    else:
        text, warnings = _run_built_in(source, options, included, form)
    if options.fatal_warnings:
        warnings = [warning._replace(severity="error") for warning in warnings]
    return text, warnings_or_raise(warnings)


def _run_built_in(
    source: SourceFile, options: Options, included: list[str], form: str
) -> tuple[bytes, list[Diagnostic]]:
    def read(path: str) -> str:
        included.append(path)
        return "".join(SourceFile(path).chunks())

    arguments = [f"-D{macro}" for macro in (*_STANDARD_MACROS, *target_macros(options))]
    # As in GCC, every -D and -U comes before the first -include.
    arguments += sorted(_joined(options), key=lambda argument: argument.startswith("-include"))
    preprocessor = Preprocessor([os.fspath(path) for path in options.include_dirs], read, form == "marked")
    text = preprocessor.run(source.name, "".join(source.chunks()), [_directive(word) for word in arguments])
    return encode(preprocessor.definitions() if form == "macros" else text), preprocessor.messages


def _joined(options: Options) -> list[str]:
    """Each option with its value, which may also be the next argument."""
    words = iter(options.preprocessor_arguments)
    return [word + next(words, "") if word in _FLAGS else word for word in words]


def _directive(argument: str) -> str:
    if argument.startswith("-D"):
        name, equals, text = argument[2:].partition("\n")[0].partition("=")
        return f"#define {name} {text if equals else 1}"
    if argument.startswith("-U"):
        return f"#undef {argument[2:]}"
    if argument.startswith("-include"):
        return f'#include "{argument.removeprefix("-include")}"'
    raise error("", f"the built-in preprocessor takes {', '.join(_FLAGS)}; not {argument}")


def _run_command(
    command: list[str], source: SourceFile, options: Options, included: list[str], form: str
) -> tuple[bytes, list[Diagnostic]]:
    import subprocess

    name = source.name
    for macro in target_macros(options):
        # A cross preprocessor has its own definitions, which it would warn about replacing.
        command += [f"-U{macro.partition('=')[0]}", f"-D{macro}"]
    command += [f"-I{os.fspath(folder)}" for folder in options.include_dirs]
    command += [*options.preprocessor_arguments, *{"plain": ["-P"], "macros": ["-dM"]}.get(form, [])]
    command += [] if name.endswith(".S") else ["-x", "assembler-with-cpp"]
    command.append(
        "-" if source.data is not None else os.path.join(".", name) if name.startswith("-") else name
    )
    try:
        result = subprocess.run(command, input=source.data or b"", capture_output=True)
    except OSError as cause:
        reason = f"'{command[0]}', which $CPP names, cannot be run: {cause.strerror}"
        raise error(name, reason, "Without CPP in the environment, the built-in preprocessor runs.") from None
    for header in dict.fromkeys(re.findall(_ENTERS_FILE, result.stdout)):
        path = os.fsdecode(codecs.decode(header, "unicode_escape").encode("latin-1"))
        # Markers also name what is no file, such as <built-in>.
        if os.path.isfile(path):
            note_input(path)
            included.append(path)
    said = tuple(decode(result.stderr).splitlines())
    if result.returncode:
        raise error(name, "the C preprocessor failed", *said)
    return result.stdout, [Diagnostic(name, "from the C preprocessor", said, "warning")] if said else []
