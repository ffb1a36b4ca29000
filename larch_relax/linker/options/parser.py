"""Parsing a GNU ld command line, and printing its help."""

from collections.abc import Iterable
from itertools import count

from larch_relax.errors import Diagnostic, LarchError
from larch_relax.files import with_slashes
from larch_relax.gnu_options import OptionError, OptionTable
from larch_relax.linker.options.actions import Parse
from larch_relax.linker.options.keywords import KEYWORDS
from larch_relax.linker.options.model import InputFile, Options
from larch_relax.linker.options.table import OPTIONS
from larch_relax.linker.options.unsupported import REFUSED

TABLE = OptionTable(
    (option for rows in OPTIONS.values() for option in rows),
    refused=REFUSED,
    one_dash=lambda name: (
        name[0].isupper() or name in ("static", "shared", "pie", "dn", "dy", "dc", "dp", "dT")
    ),
)
_HELP_COLUMN = 34


class UsageError(LarchError):
    def __init__(self, message: str) -> None:
        super().__init__([Diagnostic("larch-relax link", message)])


def parse_arguments(arguments: Iterable[str | bytes]) -> Options:
    """A `bytes` argument is the contents of an input file."""
    parse, numbers = Parse(), count(1)

    def add_file(word: str | bytes) -> None:
        if isinstance(word, bytes):
            parse.add_input(InputFile(f"<input {next(numbers)}>", parse.mode, contents=word))
        else:
            parse.add_input(InputFile(with_slashes(word), parse.mode))

    try:
        TABLE.parse(parse, arguments, add_file)
    except OptionError as cause:
        raise UsageError(str(cause)) from None
    if parse.options.report_baseline is not None and not parse.options.reports:
        parse.options.reports.append("-")
    _refuse_conflicts(parse.options)
    _warn_of_unaligned_base(parse.options)
    return parse.options


def _refuse_conflicts(options: Options) -> None:
    if options.relocatable and options.position_independent:
        raise UsageError("-r cannot be used with -shared or -pie")
    if options.relocatable and options.reports:
        raise UsageError("-r relaxes nothing, so there is nothing for --report to explain")
    if options.relocatable and (options.icf or options.drop_padding):
        raise UsageError("-r cannot be used with --icf or --drop-padding, which must see the whole program")
    if options.relocatable and not options.section_headers:
        raise UsageError("-r cannot be used with -z nosectionheader, since an object is its sections")
    if not options.shared and (options.auxiliaries or options.filtees):
        raise UsageError("-f and -F need -shared")
    if not options.shared and options.inhibit_common:
        raise UsageError("--no-define-common needs -shared")
    if options.emit_relocs and not options.section_headers:
        raise UsageError("--emit-relocs needs the sections that -z nosectionheader leaves out")
    if options.strip_all and options.emit_relocs:
        raise UsageError("--emit-relocs needs the symbols that -s leaves out")
    for report in options.reports:
        if report != "-" and not report.lower().endswith((".json", ".html")):
            raise UsageError(f"--report {report}: expected -, or a name that ends in .json or .html")


def _warn_of_unaligned_base(options: Options) -> None:
    """Most likely it was meant as a decimal number, as lld and mold read it."""
    if (base := options.segment_starts.get("text-segment", 0)) % options.page_size:
        message = f"the first segment's address, {base:#x}, is no multiple of the maximum page size"
        options.warnings.append(Diagnostic("", message, (), "warning"))


def _help_line(usage: str, text: str) -> str:
    if len(usage) >= _HELP_COLUMN and text:
        return f"  {usage}\n  {'':{_HELP_COLUMN}}{text}"
    return f"  {usage:{_HELP_COLUMN}}{text}".rstrip()


def help_text() -> str:
    lines = [
        "Usage: larch-relax link [OPTION | FILE | @FILE]...",
        "",
        "Link LoongArch objects, and relax them.",
    ]
    for heading, rows in OPTIONS.items():
        lines += ["", f"{heading}:", *(_help_line(TABLE.usage(option), option.help) for option in rows)]
    lines += ["", "Keywords:"]
    for option in KEYWORDS:
        usage = ", ".join(f"-z {name}" for name in option.names.split())
        lines.append(_help_line(usage + (f"={option.value}" if option.value else ""), option.help))
    # libtool looks for these lines to learn that shared libraries work.
    lines += [
        "",
        "larch-relax link: supported targets: elf64-loongarch elf32-loongarch binary ihex hex coe",
        "larch-relax link: supported emulations: elf64loongarch elf32loongarch",
    ]
    return "\n".join(lines)
