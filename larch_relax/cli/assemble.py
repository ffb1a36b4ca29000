"""`larch-relax assemble`, which also serves as a compiler's `as`."""

import gc
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click

from larch_relax import __version__, response_files
from larch_relax.assembler import api
from larch_relax.assembler.options import Options
from larch_relax.assembler.sources import SourceFile
from larch_relax.cli import assemble_options
from larch_relax.cli.assemble_options import Request
from larch_relax.cli.passthrough import PassThrough
from larch_relax.errors import Diagnostic, LarchError, error, printable
from larch_relax.files import make_rule, peek, refuse_overwrite, write_file

# Build systems look for "GNU assembler", and take the last word for its version.
VERSION_LINE = f"GNU assembler (larch-relax {__version__}, compatible with GNU Binutils) 2.44"
_SOURCE_SUFFIXES = (".s", *api.PREPROCESSED)
_BYTES_WORTH_A_PROCESS = 1 << 20


class Job(NamedTuple):
    sources: list[str]
    output: str
    options: Options
    dependency_file: str | None = None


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
    else:
        if request.show == "banner":
            click.echo(VERSION_LINE, err=True)
        if not _run_all(_jobs(request), request):
            raise click.exceptions.Exit(1)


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
    if not request.show_warnings:
        options = options._replace(fatal_warnings=False)
    if options.preprocessor_arguments and not any(
        path.endswith(api.PREPROCESSED) for path in request.sources
    ):
        raise click.UsageError("-D and -U are for the preprocessor, which runs on .S files; see --defsym")
    if request.out_dir is None:
        output = "a.out" if request.output is None else request.output
        return [Job(request.sources or ["-"], output, options, request.dependency_file)]
    if request.output or request.dependency_file or not request.sources or "-" in request.sources:
        raise click.UsageError("--out-dir needs named sources, and cannot go with -o or --MD")
    outputs = assemble_options.object_names(request.sources, request.out_dir)
    try:
        os.makedirs(request.out_dir, exist_ok=True)
    except OSError as cause:
        raise error(request.out_dir, f"cannot make the folder: {cause.strerror}") from None
    return [Job([source], output, options) for source, output in zip(request.sources, outputs, strict=True)]


def _run_all(jobs: list[Job], request: Request) -> bool:
    if len(jobs) == 1:
        results = [_run(jobs[0])]
    else:
        hidden = not sys.stderr.isatty()
        with click.progressbar(
            _run_many(jobs, request.jobs), len(jobs), "Assembling", hidden=hidden, file=sys.stderr
        ) as bar:
            results = list(bar)
    messages = [message for result in results for message in result]
    for message in messages:
        if message.severity == "print":
            click.echo(printable(message.message))
        elif message.severity == "error" or request.show_warnings:
            click.echo(message, err=True)
    return all(message.severity != "error" for message in messages)


def _run_many(jobs: list[Job], processes: int) -> Iterator[list[Diagnostic]]:
    if not processes:
        size = sum(os.path.getsize(job.sources[0]) + 4096 for job in jobs if os.path.isfile(job.sources[0]))
        processes = min(os.cpu_count() or 1, 1 + size // _BYTES_WORTH_A_PROCESS)
    if processes == 1:
        yield from map(_run_and_collect, jobs)
        return
    import signal
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    # Ctrl-C is for this process to report. Windows allows at most 61 workers.
    pool = ProcessPoolExecutor(
        min(processes, len(jobs), 61), initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        yield from pool.map(_run_and_collect, jobs, chunksize=min(16, 1 + len(jobs) // (32 * processes)))
    except BrokenExecutor:
        raise error("", "a worker process was killed, perhaps for lack of memory; try --jobs=1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _run_and_collect(job: Job) -> list[Diagnostic]:
    """The collector is off, and each assembly leaves its tables behind as cycles."""
    messages = _run(job)
    gc.collect(0)
    return messages


def _run(job: Job) -> list[Diagnostic]:
    paths = [source for source in job.sources if source != "-"]
    outputs = [job.output, *filter(None, [job.dependency_file])]
    try:
        for output in outputs:
            refuse_overwrite(output, paths)
        if job.output.endswith(_SOURCE_SUFFIXES) and _is_text(job.output):
            raise error(job.output, "the output would overwrite a source file")
        sources = [
            SourceFile("<stdin>", sys.stdin.buffer.read()) if path == "-" else path for path in job.sources
        ]
        assembly = api.run(sources, job.options)
        for output in outputs:
            refuse_overwrite(output, assembly.included)
        if job.output == "-":
            click.echo(b"".join(assembly.chunks), nl=False)
        else:
            write_file(job.output, assembly.chunks)
        if job.dependency_file:
            write_file(job.dependency_file, [make_rule(job.output, paths + assembly.included)])
    except LarchError as failure:
        return failure.diagnostics
    return assembly.messages


def _is_text(path: str) -> bool:
    return os.path.isfile(path) and b"\0" not in peek(path, 16) and os.path.getsize(path) > 0


command = PassThrough(assemble, assemble_options.TABLE.spellings)
