"""`larch-relax assemble`, and a compiler's `as`. Only help needs click, which loads slowly."""

import os
import sys
from typing import TYPE_CHECKING

from larch_relax import __version__, response_files
from larch_relax.assembler.report import MACRO_NOTE
from larch_relax.cli import assemble_options
from larch_relax.cli.assemble_jobs import Job, run_jobs
from larch_relax.cli.assemble_options import Request
from larch_relax.errors import Diagnostic, LarchError, error, printable
from larch_relax.gnu_options import OptionError

if TYPE_CHECKING:
    import click

# Build systems look for "GNU assembler", and take the last word for its version.
VERSION_LINE = f"GNU assembler (larch-relax {__version__}, compatible with GNU Binutils) 2.44"


def assemble(arguments: tuple[str, ...]) -> None:
    """Assemble LoongArch source into an object.

    Takes GNU as's options. Several sources are read as one, unless --out-dir is given; with none, or
    with -, standard input is read.
    """
    try:
        _obey(assemble_options.parse(response_files.expand(arguments)))
    except OptionError as cause:
        from click import UsageError

        UsageError(printable(str(cause)), _context()).show()
        raise SystemExit(2) from None


def _obey(request: Request) -> None:
    if request.show == "help":
        print(_help_text(_context()))
    elif request.show == "version":
        print(f"{VERSION_LINE}\nThis assembler was configured for a target of `loongarch64-linux-gnu'.")
    elif request.show == "configuration":
        print("alias = loongarch64-linux-gnu\ncanonical = loongarch64-unknown-linux-gnu", file=sys.stderr)
        print("cpu-type = loongarch64\nbfd-target = elf64-loongarch", file=sys.stderr)
    else:
        if request.show == "banner":
            print(VERSION_LINE, file=sys.stderr)
        _report(run_jobs(_jobs(request), request.jobs), request)


def _context() -> "click.Context":
    from larch_relax.cli.passthrough import PassThrough

    command = PassThrough(assemble, assemble_options.TABLE.spellings)
    return command.context_class(command, info_name="larch-relax assemble")


def _help_text(context: "click.Context") -> str:
    formatter = context.make_formatter()
    formatter.write_usage(context.command_path, "[OPTIONS] [SOURCE]...")
    context.command.format_help_text(context, formatter)
    with formatter.section("Options"):
        formatter.write_dl([*assemble_options.TABLE.help_rows(), ("@FILE", "Read more arguments from FILE")])
    return formatter.getvalue().rstrip()


def _jobs(request: Request) -> list[Job]:
    options = request.options()
    try:
        options.validate()
    except LarchError as failure:
        raise OptionError(failure.diagnostics[0].message) from None
    if request.only_preprocess:
        if request.out_dir is not None or options.listing:
            raise OptionError("-E cannot go with --out-dir or -a")
        output = "-" if request.output is None else request.output
        return [Job(request.sources or ["-"], output, options, request.dependency_file, request.text_form)]
    if request.text_form != "marked":
        raise OptionError("-P and -dM need -E")
    if options.preprocessor_arguments and not any(map(options.preprocesses, request.sources or ["-"])):
        raise OptionError(
            "-D, -U and -include are for the preprocessor, which runs on .S files; see --defsym"
        )
    if request.out_dir is None:
        output = "a.out" if request.output is None else request.output
        if options.listing and output == request.listing_file == "-":
            raise OptionError("the object and the listing cannot both go to standard output; use -a=FILE")
        job = Job(request.sources or ["-"], output, options, request.dependency_file)
        return [job._replace(listing_file=request.listing_file)]
    if request.listing_file != "-":
        raise OptionError("with --out-dir, listings go to standard output, so -a cannot name a file")
    if request.output or request.dependency_file or not request.sources or "-" in request.sources:
        raise OptionError("--out-dir needs named sources, and cannot go with -o or --MD")
    outputs = assemble_options.object_names(request.sources, request.out_dir)
    try:
        os.makedirs(request.out_dir, exist_ok=True)
    except OSError as cause:
        raise error(request.out_dir, f"cannot make the folder: {cause.strerror}") from None
    return [Job([source], output, options) for source, output in zip(request.sources, outputs, strict=True)]


def _report(messages: list[Diagnostic], request: Request) -> None:
    for message in messages:
        if message.severity == "print":
            print(printable(message.message))
        elif message.severity == "error" or request.show_warnings:
            details = [line for line in message.details if request.show_notes or MACRO_NOTE not in line]
            print(message._replace(details=tuple(details)), file=sys.stderr)
    if request.show_statistics:
        print(f"larch-relax assemble: total time in assembly: {sum(os.times()[:4]):.6f}", file=sys.stderr)
    if any(message.severity == "error" for message in messages):
        raise SystemExit(1)
