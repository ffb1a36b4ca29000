"""`larch-relax link`. It needs nothing of click, whose import would take longer than a small link."""

import os
import sys
from itertools import accumulate

from larch_relax import __version__
from larch_relax.cli.tuning import pool_array_memory
from larch_relax.errors import Diagnostic, LarchError, printable
from larch_relax.files import recording
from larch_relax.linker.options.model import InputFile, Options
from larch_relax.linker.options.parser import UsageError, help_text, parse_arguments
from larch_relax.response_files import expand

# Build systems learn which options a linker takes from the first words and the last.
_VERSION_LINE = "GNU ld (compatible: larch-relax) 2.44"
_COLORS = {"error": 31, "warning": 35}
"""Red and magenta, as a terminal numbers them."""
_LARGE = 8 << 20


def link(arguments: tuple[str, ...]) -> None:
    """Link objects, and relax them. Takes GNU ld's options."""
    try:
        options = parse_arguments(expand(arguments))
        _answer_questions(options)
        is_answered = (options.show_version or options.print_output_format) and not options.inputs
        if options.show_help or options.version_only or options.print_sysroot or is_answered:
            return
        if not options.inputs:
            raise UsageError("no input files")
    except UsageError as failure:
        print(f"{failure}\nTry `larch-relax link --help`.", file=sys.stderr)
        raise SystemExit(2) from None
    pool_array_memory(is_large_job=lambda: _is_large(options))
    from larch_relax.linker.api import LinkResult

    options.default_output = "a.out"
    options.owns_streams = True
    try:
        with recording():
            result = LinkResult(options)
            _show(result.warnings, options.color)
            result.save()
    except LarchError as failure:
        _show(failure.diagnostics, options.color)
        raise SystemExit(1) from None
    print(result.listing, end="", file=sys.stderr if options.output == "-" else sys.stdout, flush=True)


def _show(diagnostics: list[Diagnostic], when: str) -> None:
    is_colored = when == "always" or (when == "auto" and sys.stderr.isatty())
    for each in diagnostics:
        label = f"{each.severity}:"
        shown = f"\x1b[1;{_COLORS.get(each.severity, 39)}m{label}\x1b[0m" if is_colored else label
        print(str(each).replace(label, shown, 1), file=sys.stderr)


def _is_large(options: Options) -> bool:
    """A static library is taken to be, since it has not been found yet."""
    files = [item for item in options.inputs if isinstance(item, InputFile)]
    sizes = accumulate(os.path.getsize(file.name) for file in files if os.path.isfile(file.name))
    return any(file.is_library and file.mode.static for file in files) or any(size > _LARGE for size in sizes)


def _answer_questions(options: Options) -> None:
    if options.show_help:
        print(help_text())
    if options.show_version:
        print(_VERSION_LINE)
    if options.show_emulations:
        print("  Supported emulations:\n   elf64loongarch\n   elf32loongarch")
    if options.print_sysroot and options.sysroot:
        print(printable(options.sysroot))
    if options.print_output_format:
        print(options.output_format or f"elf{options.bits or 64}-loongarch")
    if options.version_only:
        print(f"This is larch-relax {__version__}, which takes the options of that version of GNU ld.")
    if options.verbose and not options.version_only:
        from larch_relax.linker.script.default import default_script

        rule = "=" * 50
        print(f"using internal linker script:\n{rule}\n{default_script(options, options.bits or 64)}{rule}")
