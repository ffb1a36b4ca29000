"""`larch_relax.link`."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from larch_relax.errors import Diagnostic, LarchError, error, printable, raise_any
from larch_relax.files import Output, Source, StrPath, make_rule, recording, write_files
from larch_relax.linker import pipeline
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.options.model import Options
from larch_relax.linker.options.parser import parse_arguments
from larch_relax.linker.stats import PassTimer
from larch_relax.linker.symbols.demangle import DEMANGLES
from larch_relax.response_files import expand

if TYPE_CHECKING:
    from larch_relax.inspect.report.api import Report


class LinkResult:
    def __init__(self, options: Options) -> None:
        self._files, self._timer = InputFiles(), PassTimer()
        DEMANGLES.set(options.demangle)
        self._baseline = None
        if options.report_baseline is not None:
            from larch_relax.inspect.report.baseline import read_baseline

            self._baseline = read_baseline(options.report_baseline)
        try:
            self._link = pipeline.link(options, self._files, self._timer)
        except LarchError as failure:
            failure.diagnostics = _shown(options, failure.diagnostics)
            raise
        self._options = self._link.options
        if options.fatal_warnings:
            raise_any(each._replace(severity="error") for each in self.warnings if each.severity == "warning")

    @cached_property
    def image(self) -> bytes:
        """The output file."""
        return b"".join(self._link.chunks)

    @property
    def warnings(self) -> list[Diagnostic]:
        return _shown(self._options, self._link.warnings)

    @cached_property
    def report(self) -> "Report":
        """What relaxation did at each site, and where each byte went."""
        from larch_relax.linker.report.build import build_report

        link = self._link
        if link.relaxation is None:
            raise error("", "-r relaxes nothing, so there is nothing to report")
        return build_report(link.options, link.sections, link.symbols, link.relaxation, self._baseline)

    @property
    def link_map(self) -> str:
        from larch_relax.linker.report.map import link_map

        link = self._link
        return link_map(
            link.options, link.inputs.load_order, link.sections, link.symbols, link.layout, link.relaxation
        )

    @property
    def listing(self) -> str:
        """What the options ask to have printed."""
        from larch_relax.linker.report.listings import listings

        options, link = self._options, self._link
        texts = [
            f"attempt to open {printable(path)} succeeded\n" for path in self._files.opened if options.verbose
        ]
        texts += [self.link_map] if options.map_file == "-" else []
        texts += listings(
            options, link.inputs.libraries, link.sections, link.symbols, link.collected, link.layout
        )
        texts += [self.report.summary()] if "-" in options.reports else []
        return "".join(texts) + (self._timer.table() if options.stats else "")

    def save(self) -> None:
        """Writes the files that the options name: all of them, or none."""
        write_files(list(self._outputs()))

    def _outputs(self) -> Iterator[Output]:
        options = self._options
        if options.map_file is not None and options.map_file != "-":
            yield Output(options.map_file, [self.link_map.encode()])
        for path in options.reports:
            if path != "-":
                text = self.report.to_json() if path.lower().endswith(".json") else self.report.to_html()
                yield Output(path, [text.encode()])
        if options.dependency_file:
            yield Output(
                options.dependency_file,
                [make_rule(options.output or "a.out", [*options.files_read, *self._files.opened])],
            )
        if options.output is not None:
            path = "/dev/stdout" if options.output == "-" else options.output
            yield Output(path, self._link.chunks, not (options.flat_format or options.relocatable))


def _shown(options: Options, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    return [each for each in diagnostics if options.show_warnings or each.severity != "warning"]


@recording()
def link(
    inputs: Sequence[Source], *, options: Sequence[str] = (), output: StrPath | None = None
) -> LinkResult:
    """Links objects, archives and libraries, each given as bytes or a path.

    `options` are arguments of `larch-relax link`, and come before the inputs. Nothing is written
    unless `output` or an option names a file. Raises LarchError on bad input.
    """
    files = [item if isinstance(item, bytes) else _as_argument(item) for item in inputs]
    parsed = parse_arguments(
        [*expand(options), *files, *([] if output is None else ["-o", os.fspath(output)])]
    )
    result = LinkResult(parsed)
    result.save()
    return result


def _as_argument(path: StrPath) -> str:
    """A path is never taken for an option."""
    name = os.fspath(path)
    return os.path.join(".", name) if name.startswith(("-", "@", "=")) else name
