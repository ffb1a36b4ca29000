"""`larch-relax verify-link`, which the `ld` of `shims --verify` runs: a linker, and then the verifier."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from larch_relax.cli.check import JSON_VERSION, check_document, finding_lines
from larch_relax.cli.output import counted
from larch_relax.cli.tuning import pool_array_memory
from larch_relax.errors import LarchError, error, printable
from larch_relax.files import map_file
from larch_relax.gnu_options import OptionError
from larch_relax.linker.options.actions import Parse
from larch_relax.linker.options.model import InputFile, Options
from larch_relax.linker.options.parser import TABLE
from larch_relax.response_files import expand
from larch_relax.tuples import NamedTuple

if TYPE_CHECKING:
    from larch_relax.inspect.linked.results import LinkCheck
    from larch_relax.inspect.linked.verifier import Verifier

_STRIP_ALL = ("-s", "--strip-all", "-strip-all")
_PLUGIN = ("-plugin", "--plugin")


class Outcome(NamedTuple):
    """`status` is the linker's. Without a `check`, `reason` says why, and `is_trouble` if that is unusual."""

    status: int
    check: "LinkCheck | None" = None
    reason: str | None = None
    is_trouble: bool = False


@click.command("verify-link", hidden=True)
@click.option("--linker", required=True, help="The linker's command, quoted as for a shell.")
@click.option("--log", type=click.Path(readable=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(linker: str, log: str | None, arguments: tuple[str, ...]) -> None:
    """Run a linker, and verify its output. Written into shims, so its options must stay."""
    link = _Link(shlex.split(linker), arguments)
    try:
        with _handling_signals(_unwind):
            outcome = link.run()
    except _Signalled as ending:
        outcome = Outcome(-ending.args[0])
    has_findings = bool(outcome.check and outcome.check.findings)
    if log is not None and (outcome.check or outcome.reason):
        _append(log, link.record(outcome))
    elif outcome.check and has_findings:
        _reject(link.output, outcome.check)
    elif outcome.is_trouble:
        click.echo(printable(f"{link.output}: note: not verified: {outcome.reason}"), err=True)
    if outcome.status < 0:
        _end_by_signal(-outcome.status)
    raise click.exceptions.Exit(outcome.status or int(has_findings and log is None))


class _Link:
    def __init__(self, linker: list[str], arguments: Sequence[str]) -> None:
        self.linker = linker
        self.arguments = arguments
        self.words = _expand_regular_files(arguments)
        self.options: Options = _parse_leniently(self.words)
        self.output = self.options.output or "a.out"

    def run(self) -> Outcome:
        options = self.options
        if options.version_only or options.show_help or not options.inputs:
            return Outcome(self._run_only())
        if obstacle := self._obstacle():
            status = self._run_only()
            return Outcome(status, reason="the link failed" if status else obstacle)
        if not options.strip_all:
            return self._run_and_verify(None, None)
        with tempfile.TemporaryDirectory() as folder:
            verifier = self._prepare()
            return self._run_and_verify(verifier, self._link_unstripped(verifier, folder))

    def _obstacle(self) -> str | None:
        if any(word.lstrip("-").startswith("remap-inputs") for word in self.words):
            return "linkers differ in which files --remap-inputs replaces"
        return "-r makes an object, not a program" if self.options.relocatable else None

    def _run_only(self) -> int:
        with _running([*self.linker, *self.arguments]) as process:
            return process.wait()

    def _run_and_verify(self, verifier: "Verifier | Exception | None", unstripped: str | None) -> Outcome:
        before = _identity(self.output)
        with _running([*self.linker, *self.arguments]) as process:
            verifier = verifier or self._prepare()
            status = process.wait()
        if status:
            return Outcome(status, reason="the link failed")
        if _identity(self.output) == before or not os.path.isfile(self.output):
            return Outcome(status, reason="the linker wrote no regular file of that name")
        try:
            if isinstance(verifier, Exception):
                raise verifier
            return self._verify(verifier, unstripped)
        except Exception as failure:  # noqa: BLE001 - a fault of the verifier must not stop someone's build
            return Outcome(
                status,
                reason=str(failure) if isinstance(failure, LarchError) else repr(failure),
                is_trouble=True,
            )

    def _prepare(self) -> "Verifier | Exception":
        """Imports and reads while the linker runs. A failure matters only if the link succeeds."""
        try:
            pool_array_memory()
            from larch_relax.cli.link_inputs import InputFinder
            from larch_relax.inspect.linked.inputs import LinkInputs
            from larch_relax.inspect.linked.verifier import LinkOptions, Verifier

            inputs = LinkInputs()
            finder = InputFinder(self.options, inputs.failures)
            for path, data, is_whole in finder.binary_files():
                inputs.add(path, data, whole_archive=is_whole)
            inputs.is_complete, inputs.has_other_definitions = True, finder.may_define_symbols
            has_plugin = any(word.partition("=")[0] in _PLUGIN for word in self.words)
            known = LinkOptions(
                has_plugin, finder.has_layout, finder.overrides_alignment, self.options.drop_padding
            )
            verifier = Verifier(inputs, known, strict=False)
            verifier.prepare()
        except Exception as failure:  # noqa: BLE001 - as in _run_and_verify
            return failure
        return verifier

    def _link_unstripped(self, verifier: "Verifier | Exception", folder: str) -> str | None:
        """Links once more without `-s`, for the symbols. It goes first, so that the real link's map stays."""
        if isinstance(verifier, Exception) or verifier.inputs.has_lto_code or verifier.inputs.failures:
            return None
        # A linker may put the name of its output into the file.
        path = os.path.join(folder, os.path.basename(self.output))
        words = [word for word in self.words if word not in _STRIP_ALL]
        with suppress(LarchError), _running([*self.linker, *words, "-o", path], quiet=True) as process:
            process.wait()
        return path if os.path.isfile(path) else None

    def _verify(self, verifier: "Verifier", unstripped: str | None) -> Outcome:
        from larch_relax.elf.constants import MAGIC
        from larch_relax.elf.reader import ElfFile
        from larch_relax.inspect.linked.verifier import NOTHING_VERIFIED

        data = map_file(self.output)
        if data[: len(MAGIC)] != MAGIC:
            return Outcome(0, reason="the output is not an ELF file")
        symbols = ElfFile(unstripped, map_file(unstripped)) if unstripped else None
        check = verifier.verify(ElfFile(self.output, data), symbols)
        check = check._replace(findings=[each for each in check.findings if each.kind != NOTHING_VERIFIED])
        return Outcome(
            0, check, None if check.verified.sections else "no section of the inputs was found in it"
        )

    def record(self, outcome: Outcome) -> dict[str, object]:
        check = outcome.check
        if outcome.status:
            result = "link-failed"
        elif check and check.findings:
            result = "findings"
        else:
            result = "not-verified" if outcome.reason else "verified"
        return {
            "version": JSON_VERSION,
            "result": result,
            "reason": outcome.reason,
            "output": os.path.abspath(self.output),
            "directory": os.getcwd(),
            "command": [*self.linker, *self.words],
        } | check_document(check.findings if check else [], check)


def _parse_leniently(words: Sequence[str]) -> Options:
    """Skips the options that only another linker has. The value of one may be taken for an input."""
    parse, rest = Parse(), iter(words)
    while True:
        with suppress(OptionError):
            TABLE.parse(parse, rest, lambda word: parse.add_input(InputFile(word, parse.mode)))
            return parse.options


def _expand_regular_files(arguments: Sequence[str]) -> list[str]:
    """A response file that is a pipe, or that is faulty, is left for the linker."""
    words = []
    for argument in arguments:
        try:
            words += expand([argument]) if os.path.isfile(argument[1:]) and argument[0] == "@" else [argument]
        except LarchError:
            words.append(argument)
    return words


class _Signalled(BaseException):
    """Unwinds the shim, so that its linker is stopped and its temporary folder removed."""


def _unwind(number: int, frame: object) -> None:
    raise _Signalled(number)


@contextmanager
def _handling_signals(handler: Callable[[int, object], object]) -> Iterator[None]:
    numbers = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def _running(words: list[str], *, quiet: bool = False) -> Iterator[subprocess.Popen[bytes]]:
    """The linker gets our descriptors, for make's job server, and the signals that end us."""
    streams = subprocess.DEVNULL if quiet else None
    early: list[int] = []
    try:
        # Until there is a process to pass it to, a signal waits.
        with _handling_signals(lambda number, frame: early.append(number)):
            process = subprocess.Popen(words, close_fds=False, stdin=streams, stdout=streams, stderr=streams)
    except OSError as cause:
        raise error(words[0], f"cannot run the linker: {cause.strerror}") from None
    try:
        if early:
            raise _Signalled(early[0])
        yield process
    except _Signalled as ending:
        process.send_signal(ending.args[0])
        raise


def _end_by_signal(number: int) -> None:
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _identity(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _reject(output: str, check: "LinkCheck") -> None:
    """The output goes, as after any failed link, or make would take it to be up to date."""
    for line in finding_lines(check.findings, show_all=False, hint="--log records them all"):
        click.echo(line, err=True)
    with suppress(OSError):
        os.unlink(output)
    message = f"{counted(len(check.findings), 'finding')}, so it was removed; a shim with --log would keep it"
    click.echo(error(output, message), err=True)


def _append(path: str, record: dict[str, object]) -> None:
    """One write under a lock, so that the lines of parallel links never mix."""
    try:
        with open(path, "ab") as log:
            if os.name == "posix":
                import fcntl

                fcntl.flock(log, fcntl.LOCK_EX)
            log.write(json.dumps(record).encode() + b"\n")
    except OSError as cause:
        click.echo(printable(f"{path}: warning: cannot add to the log: {cause.strerror}"), err=True)
