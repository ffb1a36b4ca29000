"""Running every check on a set of objects."""

from itertools import chain

from larch_relax.inspect.hazards.marks import misfit_marks
from larch_relax.inspect.hazards.padding import misplaced_padding
from larch_relax.inspect.hazards.peers import PEERS
from larch_relax.inspect.hazards.targets import fixed_distances, slot_addends, targets_inside_sites
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import find_sites
from larch_relax.objects.validation import faulty_padding, overlaps, unreadable_rows


def find_hazards(objects: Objects, peer: str | None) -> list[Finding]:
    sites = find_sites(objects)
    findings = chain(
        unreadable_rows(objects),
        overlaps(objects),
        faulty_padding(objects),
        misplaced_padding(objects),
        misfit_marks(objects),
        fixed_distances(objects, sites),
        targets_inside_sites(objects, sites),
        slot_addends(objects),
        PEERS[peer](objects) if peer else (),
    )
    return objects.in_order(findings)
