"""How small our static programs are, beside the smallest from a peer whose output runs right."""

from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from benchmarks.bench import LINKERS, OURS
from benchmarks.corpus import PROGRAMS, Link
from benchmarks.tables import print_table


@dataclass(frozen=True)
class Size:
    text: int
    with_got: int


def size_if_right(bench, linker, link):
    if not (bench.links(linker, link) and link.runs_right(bench.output)):
        return None
    with bench.output.open("rb") as file:
        sizes = {section.name: section["sh_size"] for section in ELFFile(file).iter_sections()}
    return Size(sizes[".text"], sizes[".text"] + sizes.get(".got", 0))


def comparison(ours, peers, measure):
    """Our size, the smallest peer's, and the difference."""
    best, name = min((getattr(size, measure), name) for name, size in peers.items() if size)
    own = getattr(ours, measure)
    return [f"{own:,}", f"{best:,} ({name})", f"{own - best:+,}"]


def sizes(bench):
    """Gives what went wrong."""
    rows, faults = [], []
    for program in PROGRAMS:
        ours = size_if_right(bench, OURS, Link(program))
        if ours is None:
            faults.append(f"{program} does not link and run")
            continue
        peers = {name: size_if_right(bench, name, Link(program)) for name in LINKERS}
        if any(ours.text > size.text or ours.with_got >= size.with_got for size in peers.values() if size):
            faults.append(f"{program} is not smaller than with every peer")
        wrong = ", ".join(name for name, size in peers.items() if size is None)
        rows.append([program, *comparison(ours, peers, "text"), *comparison(ours, peers, "with_got"), wrong])
    beside = ["Smallest peer", "Difference"]
    print_table("Size in bytes", ["Program", ".text", *beside, ".text + .got", *beside, "Wrong output"], rows)
    return faults
