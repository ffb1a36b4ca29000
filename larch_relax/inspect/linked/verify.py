"""The steps of verifying a link."""

from collections.abc import Iterator

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.elf.tables import each_row
from larch_relax.inspect.branches import fixed_branches
from larch_relax.inspect.findings import Finding
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.judging import Judge
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.matching import Matches
from larch_relax.inspect.linked.placing import Placement, place_sections
from larch_relax.inspect.linked.references import Decoder
from larch_relax.inspect.linked.results import LinkCheck, Verdict
from larch_relax.inspect.linked.segments import segment_findings
from larch_relax.inspect.linked.symbol_table import symbol_findings
from larch_relax.inspect.linked.tally import tally
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.unwind import Frames
from larch_relax.inspect.linked.values import hex_address
from larch_relax.inspect.linked.walk import Mismatch, Walker
from larch_relax.inspect.objects import Objects
from larch_relax.inspect.sites import find_sites


def verify(image: Image, objects: Objects) -> LinkCheck:
    sites = find_sites(objects)
    matches = Matches(objects, image)
    walker = Walker(objects, sites, image)
    frames = Frames(objects, image, walker.mask)
    decoder = Decoder(objects, image, sites, frames.owners)
    placement = place_sections(walker, matches, frames, decoder)
    # Nothing more is placed after this line.
    locations = Locations(image, placement.spans())
    targets = Targets(objects, image, matches, locations, sites)
    judge = Judge(decoder.owned_by(np.array(sorted(placement.walks), np.int64)), targets, placement)
    judge.judge_addresses(decoder.decode(judge.references, locations))
    judge.judge_distances()

    findings, doubted = _reference_findings(judge)
    findings += [*_section_findings(objects, placement), *symbol_findings(targets, placement)]
    findings += [*_stale_branch_findings(targets, placement), *segment_findings(image)]
    result = tally(judge, decoder.references, sites, frames.is_unwind, doubted)
    if not result.verified.sections and not findings:
        message = "no section of the objects was found in it; is it stripped, or linked from other files?"
        findings.append(Finding("nothing-verified", image.file.name, None, None, message))
    return result._replace(findings=objects.in_order(findings))


def _reference_findings(judge: Judge) -> tuple[list[Finding], set[int]]:
    """Also gives the sections that a fault shows to be, more likely, some other file's."""
    objects, placement, references = judge.objects, judge.placement, judge.references
    findings = []
    doubted = {
        section
        for section, walk in placement.walks.items()
        if walk.mismatches and not placement.trusted[section]
    }
    rows = references.row[[fault.reference for fault in judge.faults]]
    places = judge.targets.locations.of(objects.relocations.position[rows])
    for fault, row, known, address in zip(
        judge.faults, rows.tolist(), places.known, places.address.tolist(), strict=True
    ):
        owner, symbol = int(references.owner[fault.reference]), objects.relocations.symbol[row]
        is_target_sure = not judge.targets.own[symbol] or placement.trusted[objects.symbols.section[symbol]]
        if (placement.trusted[owner] and is_target_sure) or (fault.beyond_doubt and owner not in doubted):
            finding = objects.finding_at(fault.kind, row, fault.message)
            findings.append(finding.at(address) if known else finding)
        elif placement.trusted[owner]:
            judge.verdicts[fault.reference] = Verdict.TARGET_UNKNOWN
        else:
            doubted.add(owner)
    return findings, doubted


def _section_findings(objects: Objects, placement: Placement) -> Iterator[Finding]:
    def describe(section: int, mismatch: Mismatch) -> Finding:
        offset = mismatch.position - int(objects.bases[section])
        finding = objects.finding(mismatch.kind, section, offset, mismatch.message)
        return finding.at(mismatch.address)

    for section, walk in placement.walks.items():
        if placement.trusted[section]:
            yield from (describe(section, mismatch) for mismatch in walk.mismatches)
            start, align = walk.spans[0], int(objects.sections.align[section])
            is_placed = objects.sections.flags[section] & elf.SHF_ALLOC and objects.sections.size[section]
            is_placed = is_placed and start.start == objects.bases[section]
            if is_placed and align > 1 and start.address % align and not walk.mismatches:
                message = f"the section must start on a boundary of {align} bytes"
                yield describe(section, Mismatch("broken-boundary", start.start, start.address, message))
    for function, mismatch in placement.frame_faults:
        if placement.trusted[function] and not placement.walks[function].mismatches:
            yield describe(int(objects.sections_at(np.array([mismatch.position]))[0]), mismatch)
    for section in placement.lost_pointers:
        yield objects.finding(
            "wrong-target", section, 0, "no entry of the program's array points to this function"
        )


def _stale_branch_findings(targets: Targets, placement: Placement) -> Iterator[Finding]:
    """A branch with no relocation keeps its distance, whatever was deleted within it."""
    objects, branches = targets.objects, fixed_branches(targets.objects, targets.sites)
    source, target = targets.locations.of(branches.position, 4), targets.locations.of(branches.target)
    reached = source.address + (branches.target - branches.position)
    is_stale = source.known & target.known & (reached != target.address) & placement.trusted[branches.section]
    columns = (branches.section, branches.position, source.address, target.address, reached)
    for section, position, address, wanted, found in each_row(*columns, where=is_stale):
        message = (
            f"this branch has no relocation, so it reaches {hex_address(found)}, not {hex_address(wanted)}"
        )
        finding = objects.finding("wrong-target", section, position - int(objects.bases[section]), message)
        yield finding.at(address)
