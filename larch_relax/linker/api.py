"""`larch_relax.link`."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from larch_relax.errors import Diagnostic, error
from larch_relax.files import Source, StrPath, make_rule, refuse_overwrite, write_file
from larch_relax.linker.command.arguments import parse_arguments
from larch_relax.linker.command.options import Options
from larch_relax.linker.pipeline import run_link
from larch_relax.response_files import expand

if TYPE_CHECKING:
    from larch_relax.inspect.report.model import Report


class LinkResult:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._linked = run_link(options)

    @cached_property
    def image(self) -> bytes:
        """The output file."""
        return b"".join(self._linked.chunks)

    @property
    def warnings(self) -> list[Diagnostic]:
        return self._linked.warnings

    @cached_property
    def report(self) -> "Report":
        """What relaxation did at each site, and where each byte went."""
        from larch_relax.linker.explain.report import explain

        if self._linked.relaxation is None:
            raise error("", "-r relaxes nothing, so there is nothing to report")
        return explain(*self._linked.relaxation)

    @property
    def link_map(self) -> str:
        from larch_relax.linker.write.listings import link_map

        return "".join(link_map(self._linked.program, self._linked.layout, self._linked.selection.live))

    @property
    def listing(self) -> str:
        """What the options ask to have printed."""
        options, linked = self._options, self._linked
        texts = [self.link_map] if options.map_file == "-" else []
        if options.asks_for_listings:
            from larch_relax.linker.write.listings import listings

            texts += listings(linked.program, linked.layout, linked.selection.collected)
        return "".join(texts) + (self.report.summary() if "-" in options.reports else "")

    def save(self) -> None:
        """Writes the files that the options name. The output is last, so that it stays if another fails."""
        options, side_files = self._options, dict(self._side_files())
        for path in (*side_files, options.output or ""):
            refuse_overwrite(path, self._inputs)
        for path, data in side_files.items():
            write_file(path, [data])
        if options.output is not None:
            is_program = self._linked.program.output_format == "elf" and not options.relocatable
            write_file(options.output, self._linked.chunks, executable=is_program)

    @property
    def _inputs(self) -> list[str]:
        return list(self._linked.program.inputs.search.opened)

    def _side_files(self) -> Iterator[tuple[str, bytes]]:
        options = self._options
        if options.map_file is not None and options.map_file != "-":
            yield options.map_file, self.link_map.encode()
        for path in options.reports:
            if path != "-":
                text = self.report.to_json() if path.lower().endswith(".json") else self.report.to_html()
                yield path, text.encode()
        if options.dependency_file:
            yield options.dependency_file, make_rule(options.output or "a.out", self._inputs)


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
