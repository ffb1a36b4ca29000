"""Running the assemblies of one command, on several cores if there are many, and writing their outputs."""

import gc
import os
import sys
from collections.abc import Generator
from contextlib import closing

from larch_relax.assembler import api
from larch_relax.assembler.options import PREPROCESSED, Options
from larch_relax.assembler.sources import SourceFile
from larch_relax.cli.output import emit
from larch_relax.errors import Diagnostic, LarchError, error
from larch_relax.files import (
    Buffer,
    Output,
    make_rule,
    note_input,
    peek,
    recording,
    refuse_overwrite,
    write_files,
)
from larch_relax.tuples import NamedTuple

_SOURCE_SUFFIXES = (".s", *PREPROCESSED)
_BYTES_WORTH_A_PROCESS = 1 << 20
_MAX_WORKERS = 61
"""Windows allows no more."""


class Job(NamedTuple):
    sources: list[str]
    output: str
    options: Options
    dependency_file: str | None = None
    text_form: str | None = None
    """If given, the output is the preprocessor's text, in this form."""
    listing_file: str = "-"


class Result(NamedTuple):
    job: Job
    chunks: list[Buffer] | None
    """The object, unless there was an error."""
    messages: list[Diagnostic]
    files_read: list[str]
    listing: bytes = b""


def run_jobs(jobs: list[Job], processes: int) -> list[Diagnostic]:
    """With `processes` of 0, their number follows from the size of the sources."""
    for job in jobs:
        for path in job.sources:
            if path != "-":
                note_input(path)
    if len(jobs) == 1:
        return _write(_assemble(jobs[0]))
    import click

    messages: list[Diagnostic] = []
    replacing: list[Result] = []
    with (
        closing(_assemble_many(jobs, processes)) as results,
        click.progressbar(
            results, len(jobs), "Assembling", hidden=not sys.stderr.isatty(), file=sys.stderr
        ) as bar,
    ):
        for result in bar:
            for path in result.files_read:
                note_input(path)
            # A later source may yet include a file that is there, so such files are replaced last.
            if result.chunks is not None and os.path.exists(result.job.output):
                replacing.append(result)
            else:
                messages += _write(result)
    return messages + [message for result in replacing for message in _write(result)]


def _assemble(job: Job) -> Result:
    files_read = [path for path in job.sources if path != "-"]
    try:
        refuse_overwrite(job.output)
        _refuse_source(job.output, PREPROCESSED if job.text_form else _SOURCE_SUFFIXES)
        _refuse_source(job.listing_file, PREPROCESSED)
        sources = [
            SourceFile("<stdin>", sys.stdin.buffer.read()) if path == "-" else path for path in job.sources
        ]
        with recording():
            if job.text_form:
                assembly = api.preprocess_only(sources, job.options, files_read, job.text_form)
            else:
                assembly = api.run(sources, job.options, files_read)
    except LarchError as failure:
        return Result(job, None, failure.diagnostics, files_read)
    return Result(job, assembly.chunks, assembly.messages, files_read, assembly.listing)


def _refuse_source(output: str, suffixes: tuple[str, ...]) -> None:
    """Text can be written to a `.s` file, but an object is not, and nothing is written to a `.S` file."""
    if output.endswith(suffixes) and (start := peek(output, 16)) and b"\0" not in start:
        raise error(output, "the output would overwrite a source file")


def _write(result: Result) -> list[Diagnostic]:
    job = result.job
    if result.chunks is None:
        return result.messages
    outputs = [Output(job.output, result.chunks)]
    if job.options.listing:
        outputs.append(Output(job.listing_file, [result.listing]))
    printed = [output for output in outputs if output.path == "-"]
    outputs = [output for output in outputs if output.path != "-"]
    if job.dependency_file:
        # As with a compiler's -E, text on standard output is a step towards an object.
        is_piped_text = job.text_form and job.output == "-"
        target = os.path.splitext(os.path.basename(job.sources[0]))[0] + ".o" if is_piped_text else job.output
        rule = make_rule(target, list(dict.fromkeys(result.files_read)))
        outputs.append(Output(job.dependency_file, [rule]))
    try:
        write_files(outputs)
    except LarchError as failure:
        return result.messages + failure.diagnostics
    for output in printed:
        emit(output.chunks)
    return result.messages


def _assemble_many(jobs: list[Job], processes: int) -> Generator[Result, None, None]:
    if not processes:
        size = sum(os.path.getsize(job.sources[0]) + 4096 for job in jobs if os.path.isfile(job.sources[0]))
        processes = min(os.cpu_count() or 1, 1 + size // _BYTES_WORTH_A_PROCESS)
    if processes == 1:
        yield from map(_assemble_and_collect, jobs)
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    # Python 3.14 would start a fork server, whose helpers outlive the command and complain if it is killed.
    context = get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(min(processes, len(jobs), _MAX_WORKERS), context, _start_worker)
    try:
        yield from pool.map(_assemble_and_collect, jobs, chunksize=min(16, 1 + len(jobs) // (32 * processes)))
    except BrokenExecutor:
        raise error("", "a worker process was killed, perhaps for lack of memory; try --jobs=1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """A worker writes no file, so it can end at once when the command does, however that ends."""
    import signal
    from multiprocessing import parent_process
    from threading import Thread

    def end_with_parent() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    # Ctrl-C is for the command to report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _assemble_and_collect(job: Job) -> Result:
    """The collector is off, and each assembly leaves its tables behind as cycles."""
    result = _assemble(job)
    gc.collect(0)
    return result
