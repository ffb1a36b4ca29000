"""Opening the files to list. Small objects share a listing, whose cost is mostly fixed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from larch_relax.elf.joined import JoinedObjects
from larch_relax.elf.reader import ElfFile, collecting, open_unchecked
from larch_relax.errors import Diagnostic, LarchError
from larch_relax.files import Source
from larch_relax.inspect.dump.listing import Listing, Options

_GROUP_BYTES = 2 << 20


def open_listings(
    sources: Iterable[Source], options: Options, failures: list[Diagnostic]
) -> Iterator[Listing]:
    """What cannot be read goes to `failures`."""
    group: list[ElfFile] = []
    size = 0
    joinable_layouts = None
    for source in sources:
        for file in open_unchecked(source, failures):
            size += len(file.view)
            # Each file has its own line table, and expanded CREL tables make two sets of section headers.
            can_join = not options.source_lines and file.is_object and file.view is file.stored_view
            if group and (not can_join or file.layouts is not joinable_layouts or size > _GROUP_BYTES):
                yield from _listings(group, options, failures)
                group, size = [], len(file.view)
            group.append(file)
            joinable_layouts = file.layouts if can_join else None
    if group:
        yield from _listings(group, options, failures)


def _listings(files: list[ElfFile], options: Options, failures: list[Diagnostic]) -> list[Listing]:
    """A group that cannot be joined is halved, until the file to blame stands alone."""
    if len(files) == 1:
        with collecting(failures):
            return [Listing(files[0], options)]
        return []
    with suppress(LarchError):
        return [Listing(JoinedObjects(files), options)]
    half = len(files) // 2
    return _listings(files[:half], options, failures) + _listings(files[half:], options, failures)
