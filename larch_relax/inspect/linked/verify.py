"""The steps of verifying a link."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.coverage import measure_coverage
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.eh_frame import EhFrames
from larch_relax.inspect.linked.locate.placement import Placement, place_sections
from larch_relax.inspect.linked.locate.walk import Mismatch, Walker
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.reference_check import ReferenceChecker
from larch_relax.inspect.linked.references import Decoder
from larch_relax.inspect.linked.results import LinkCheck, Verdict
from larch_relax.inspect.linked.segments import segment_findings
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.inspect.linked.symbol_table import symbol_findings
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.branches import fixed_branches
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import find_sites


def verify(image: Image, objects: Objects) -> LinkCheck:
    sites = find_sites(objects)
    symbol_map = SymbolMap(objects, image)
    walker = Walker(objects, sites, image)
    frames = EhFrames(objects, image, walker.mask)
    decoder = Decoder(objects, image, sites, frames.owners)
    placement = place_sections(walker, symbol_map, frames, decoder)
    # Nothing more is placed after this line.
    locations = Locations(image, placement.spans())
    targets = Targets(objects, image, symbol_map, locations, sites)
    checker = ReferenceChecker(
        decoder.owned_by(np.array(sorted(placement.walks), np.int64)), targets, placement
    )
    checker.check_addresses(decoder.decode(checker.references, locations))
    checker.check_distances()

    findings, foreign = _reference_findings(checker)
    findings += [*_section_findings(objects, placement), *symbol_findings(targets, placement)]
    findings += [*_stale_branch_findings(targets, placement), *segment_findings(image)]
    result = measure_coverage(checker, decoder.references, sites, frames.is_unwind, foreign)
    if not result.verified.sections and not findings:
        message = "no section of the objects was found in it; is it stripped, or linked from other files?"
        findings.append(Finding("nothing-verified", image.file.name, None, None, message))
    return result._replace(findings=objects.in_order(findings))


def _reference_findings(checker: ReferenceChecker) -> tuple[list[Finding], set[int]]:
    """Also gives the sections that differ but are not known to be live: the image has another file's copy."""
    objects, placement, references = checker.objects, checker.placement, checker.references
    findings = []
    foreign = {
        section
        for section, walk in placement.walks.items()
        if walk.mismatches and not placement.live[section]
    }
    rows = references.row[[fault.reference for fault in checker.faults]]
    places = checker.targets.locations.of(objects.relocations.position[rows])
    for fault, row, known, address in zip(
        checker.faults, rows.tolist(), places.known, places.address.tolist(), strict=True
    ):
        owner, symbol = int(references.owner[fault.reference]), objects.relocations.symbol[row]
        is_target_live = (
            not checker.targets.is_local[symbol] or placement.live[objects.symbols.section[symbol]]
        )
        if (placement.live[owner] and is_target_live) or (fault.in_any_copy and owner not in foreign):
            finding = objects.finding_at(fault.kind, row, fault.message)
            findings.append(finding.at(address) if known else finding)
        elif placement.live[owner]:
            checker.verdicts[fault.reference] = Verdict.TARGET_UNKNOWN
        else:
            foreign.add(owner)
    return findings, foreign


def _section_findings(objects: Objects, placement: Placement) -> Iterator[Finding]:
    def describe(section: int, mismatch: Mismatch) -> Finding:
        offset = mismatch.position - int(objects.bases[section])
        finding = objects.finding(mismatch.kind, section, offset, mismatch.message)
        return finding.at(mismatch.address)

    for section, walk in placement.walks.items():
        if placement.live[section]:
            yield from (describe(section, mismatch) for mismatch in walk.mismatches)
            start, align = walk.spans[0], int(objects.sections.align[section])
            is_placed = objects.sections.flags[section] & elf.SHF_ALLOC and objects.sections.size[section]
            is_placed = is_placed and start.start == objects.bases[section]
            if is_placed and align > 1 and start.address % align and not walk.mismatches:
                message = f"the section must start on a boundary of {align} bytes"
                yield describe(section, Mismatch("broken-boundary", start.start, start.address, message))
    for function, mismatch in placement.frame_faults:
        if placement.live[function] and not placement.walks[function].mismatches:
            yield describe(int(objects.sections_at(np.array([mismatch.position]))[0]), mismatch)
    for section in placement.lost_init_arrays:
        yield objects.finding(
            "wrong-target", section, 0, "no entry of the program's array points to this function"
        )


def _stale_branch_findings(targets: Targets, placement: Placement) -> Iterator[Finding]:
    """A branch with no relocation keeps its distance, whatever was deleted within it."""
    objects, branches = targets.objects, fixed_branches(targets.objects, targets.sites)
    source, target = targets.locations.of(branches.position, 4), targets.locations.of(branches.target)
    reached = source.address + (branches.target - branches.position)
    is_stale = source.known & target.known & (reached != target.address) & placement.live[branches.section]
    columns = (branches.section, branches.position, source.address, target.address, reached)
    for section, position, address, wanted, found in rows_of(*columns, where=is_stale):
        message = (
            f"this branch has no relocation, so it reaches {hex_address(found)}, not {hex_address(wanted)}"
        )
        finding = objects.finding("wrong-target", section, position - int(objects.bases[section]), message)
        yield finding.at(address)
