"""`larch_relax.link`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from larch_relax.errors import Diagnostic, error, printable
from larch_relax.files import Buffer, Source, StrPath, refuse_overwrite, write_file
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
        from larch_relax.linker.write.explain import explain

        if self._linked.relaxation is None:
            raise error("", "-r relaxes nothing, so there is nothing to report")
        return explain(*self._linked.relaxation)

    @property
    def link_map(self) -> str:
        from larch_relax.linker.write.listings import link_map

        return _text(link_map(self._linked.program, self._linked.layout, self._linked.selection.live))

    @property
    def listing(self) -> str:
        """What the options ask to have printed."""
        return "".join(self._listings())

    def _listings(self) -> Iterator[str]:
        options, linked = self._options, self._linked
        if options.trace:
            inputs = linked.program.inputs
            yield _text(
                printable(label)
                for label in [file.label for file in inputs.objects]
                + [file.label for file in inputs.libraries]
            )
        if options.map_file == "-":
            yield self.link_map
        if options.print_gc_sections or options.print_memory_usage:
            from larch_relax.linker.write.listings import collected_sections, memory_usage

            yield (
                _text(collected_sections(linked.program, linked.selection.collected))
                * options.print_gc_sections
            )
            yield _text(memory_usage(linked.layout)) * options.print_memory_usage
        if "-" in options.reports:
            yield self.report.summary()

    def _side_files(self) -> Iterator[tuple[str, Buffer]]:
        options = self._options
        if options.map_file not in (None, "-"):
            yield str(options.map_file), self.link_map.encode()
        for path in options.reports:
            if path != "-":
                yield (
                    path,
                    (
                        self.report.to_json() if path.lower().endswith(".json") else self.report.to_html()
                    ).encode(),
                )
        if options.dependency_file:
            from larch_relax.linker.write.listings import make_rule

            yield (
                options.dependency_file,
                make_rule(options.output or "a.out", list(self._linked.program.inputs.search.opened)),
            )

    def save(self) -> None:
        """Writes the files that the options name. The output is last, so that it stays if another fails."""
        options, read = self._options, self._linked.program.inputs.search.opened
        side_files = list(self._side_files())
        for path, _ in side_files:
            refuse_overwrite(path, read)
        if options.output is not None:
            refuse_overwrite(options.output, read)
        for path, data in side_files:
            write_file(path, [data])
        if options.output is not None:
            is_program = (
                not options.relocatable
                and self._linked.chunks[:1] != []
                and bytes(self._linked.chunks[0][:4]) == b"\x7fELF"
            )
            write_file(options.output, self._linked.chunks, executable=is_program)


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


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
