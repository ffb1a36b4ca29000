"""Reading and checking objects, archives and linked files from Python."""

import os
from collections.abc import Iterable, Iterator

from larch_relax.elf.reader import ElfFile, open_files
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.files import Source, open_source
from larch_relax.inspect.dump.groups import open_listings
from larch_relax.inspect.dump.listing import Options
from larch_relax.inspect.dump.records import Relocation, relocation_records
from larch_relax.inspect.hazards.peers import PEERS
from larch_relax.inspect.hazards.scan import find_hazards
from larch_relax.inspect.linked.results import LinkCheck
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects


def read_relocations(source: Source) -> list[Relocation]:
    """Every relocation of an object, an archive or a linked file, in the order of the file."""
    failures: list[Diagnostic] = []
    listings = open_listings([source], Options(), failures)
    records = [record for listing in listings for record in relocation_records(listing)]
    raise_any(failures)
    return records


def check(sources: Source | Iterable[Source], *, peer: str | None = None) -> list[Finding]:
    """The hazards in objects and archives. `peer` is "gnu", "lld" or "mold", and adds that linker's own."""
    if peer is not None and peer not in PEERS:
        raise ValueError(f"peer must be one of {', '.join(PEERS)}, not {peer!r}")
    return find_hazards(Objects(list(_open_all(sources))), peer)


def check_linked(
    executable: Source, sources: Source | Iterable[Source], *, drop_padding: bool = False
) -> LinkCheck:
    """Verifies an executable or shared library against some or all of the files that it was linked from.

    `drop_padding` says that it was linked with --drop-padding.
    """
    from larch_relax.inspect.linked.inputs import LinkInputs
    from larch_relax.inspect.linked.verifier import LinkOptions, Verifier

    output, inputs = ElfFile(*open_source(executable)), LinkInputs()
    for source in _each(sources):
        inputs.add_source(source)
    return Verifier(inputs, LinkOptions(drop_padding=drop_padding), strict=True).verify(output)


def _each(sources: Source | Iterable[Source]) -> Iterable[Source]:
    return [sources] if isinstance(sources, bytes | str | os.PathLike) else sources


def _open_all(sources: Source | Iterable[Source]) -> Iterator[ElfFile]:
    failures: list[Diagnostic] = []
    for source in _each(sources):
        yield from open_files(source, failures)
    raise_any(failures)
