"""`larch-relax assemble`, which also serves as a compiler's `as`."""

import os

import click

from larch_relax import __version__, response_files
from larch_relax.assembler.report import MACRO_NOTE
from larch_relax.cli import assemble_options
from larch_relax.cli.assemble_jobs import Job, run_jobs
from larch_relax.cli.assemble_options import Request
from larch_relax.cli.passthrough import PassThrough
from larch_relax.errors import Diagnostic, LarchError, error, printable

# Build systems look for "GNU assembler", and take the last word for its version.
VERSION_LINE = f"GNU assembler (larch-relax {__version__}, compatible with GNU Binutils) 2.44"


def assemble(arguments: tuple[str, ...]) -> None:
    """Assemble LoongArch source into an object.

    Takes GNU as's options. Several sources are read as one, unless --out-dir is given; with none, or
    with -, standard input is read.
    """
    request = assemble_options.parse(response_files.expand(arguments))
    if request.show == "help":
        click.echo(_help_text(click.get_current_context()))
    elif request.show == "version":
        click.echo(f"{VERSION_LINE}\nThis assembler was configured for a target of `loongarch64-linux-gnu'.")
    elif request.show == "configuration":
        click.echo("alias = loongarch64-linux-gnu\ncanonical = loongarch64-unknown-linux-gnu", err=True)
        click.echo("cpu-type = loongarch64\nbfd-target = elf64-loongarch", err=True)
    else:
        if request.show == "banner":
            click.echo(VERSION_LINE, err=True)
        _report(run_jobs(_jobs(request), request.jobs), request)


def _help_text(context: click.Context) -> str:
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
        raise click.UsageError(failure.diagnostics[0].message) from None
    if request.only_preprocess:
        if request.out_dir is not None or options.listing:
            raise click.UsageError("-E cannot go with --out-dir or -a")
        output = "-" if request.output is None else request.output
        return [Job(request.sources or ["-"], output, options, request.dependency_file, request.text_form)]
    if request.text_form != "marked":
        raise click.UsageError("-P and -dM need -E")
    if options.preprocessor_arguments and not any(map(options.preprocesses, request.sources or ["-"])):
        raise click.UsageError(
            "-D, -U and -include are for the preprocessor, which runs on .S files; see --defsym"
        )
    if request.out_dir is None:
        output = "a.out" if request.output is None else request.output
        if options.listing and output == request.listing_file == "-":
            raise click.UsageError(
                "the object and the listing cannot both go to standard output; use -a=FILE"
            )
        job = Job(request.sources or ["-"], output, options, request.dependency_file)
        return [job._replace(listing_file=request.listing_file)]
    if request.listing_file != "-":
        raise click.UsageError("with --out-dir, listings go to standard output, so -a cannot name a file")
    if request.output or request.dependency_file or not request.sources or "-" in request.sources:
        raise click.UsageError("--out-dir needs named sources, and cannot go with -o or --MD")
    outputs = assemble_options.object_names(request.sources, request.out_dir)
    try:
        os.makedirs(request.out_dir, exist_ok=True)
    except OSError as cause:
        raise error(request.out_dir, f"cannot make the folder: {cause.strerror}") from None
    return [Job([source], output, options) for source, output in zip(request.sources, outputs, strict=True)]


def _report(messages: list[Diagnostic], request: Request) -> None:
    for message in messages:
        if message.severity == "print":
            click.echo(printable(message.message))
        elif message.severity == "error" or request.show_warnings:
            details = [line for line in message.details if request.show_notes or MACRO_NOTE not in line]
            click.echo(message._replace(details=tuple(details)), err=True)
    if request.show_statistics:
        click.echo(f"larch-relax assemble: total time in assembly: {sum(os.times()[:4]):.6f}", err=True)
    if any(message.severity == "error" for message in messages):
        raise click.exceptions.Exit(1)


command = PassThrough(assemble, assemble_options.TABLE.spellings)
