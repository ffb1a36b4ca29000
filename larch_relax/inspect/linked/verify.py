"""The steps of verifying a link."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.inspect.linked.bindings import binding_findings, dropped_target_warnings
from larch_relax.inspect.linked.coverage import measure_coverage
from larch_relax.inspect.linked.dropped_padding import dropped_padding_findings
from larch_relax.inspect.linked.frame_records import EH_FRAME, LinkedFde, read_linked_fdes
from larch_relax.inspect.linked.function_addresses import split_addresses
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.eh_frame import EhFrames
from larch_relax.inspect.linked.locate.placement import Placement, place_sections
from larch_relax.inspect.linked.locate.walk import Mismatch, Walker
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.prepared import PreparedObjects
from larch_relax.inspect.linked.reference_check import ReferenceChecker
from larch_relax.inspect.linked.references import Decoder
from larch_relax.inspect.linked.results import LinkCheck, Verdict
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.inspect.linked.symbol_table import (
    dynamic_symbol_findings,
    start_stop_findings,
    symbol_findings,
)
from larch_relax.inspect.linked.tables.dynamic import dynamic_findings
from larch_relax.inspect.linked.tables.eh_frame_hdr import EH_FRAME_HDR, HIDDEN_LEAF, eh_frame_hdr_findings
from larch_relax.inspect.linked.tables.hashes import hash_findings
from larch_relax.inspect.linked.tables.relro import relro_findings, relro_warnings
from larch_relax.inspect.linked.tables.segments import segment_findings
from larch_relax.inspect.linked.tables.versions import version_findings
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.branches import Branches
from larch_relax.objects.findings import Finding


def verify(
    image: Image,
    prepared: PreparedObjects,
    libraries: Sequence[ElfFile],
    *,
    has_all_objects: bool,
    drop_padding: bool,
) -> LinkCheck:
    objects, sites = prepared.objects, prepared.sites
    symbol_map = SymbolMap(objects, image, has_all_objects=has_all_objects)
    fdes = read_linked_fdes(image)
    frames = EhFrames(prepared.frames, image, fdes, prepared.template.mask)
    decoder = Decoder(objects, image, sites, prepared.references, prepared.chains)
    targets = Targets(objects, image, symbol_map, Locations(image, ()), sites)
    walker = Walker(prepared.template, image, drop_padding=drop_padding)
    placement = place_sections(walker, targets, frames, decoder, prepared.contested)
    # Nothing more is placed after this line.
    locations = Locations(image, placement.spans())
    targets = targets.at(locations)
    references = decoder.owned_by(np.array(sorted(placement.walks), np.int64))
    reached = decoder.decode(references, locations)
    checker = ReferenceChecker(references, targets, placement)
    checker.check_addresses(reached)
    checker.check_distances()

    findings, foreign = _reference_findings(checker)
    is_right = (checker.verdicts == Verdict.RIGHT) & placement.live[references.owner]
    tables = _check_tables(image, fdes, targets, placement, libraries)
    findings += chain(
        _section_findings(walker, placement),
        dropped_padding_findings(targets, placement, references, reached, is_right) if drop_padding else (),
        _stale_branch_findings(prepared.fixed_branches, targets, placement),
        decoder.islands.findings(objects, locations, placement.live),
        symbol_findings(targets, placement),
        start_stop_findings(targets, placement),
        binding_findings(targets, references, reached, placement.live),
        split_addresses(decoder, targets, references, reached, is_right, libraries),
        *tables.values(),
    )
    warnings = [*dropped_target_warnings(targets, references, reached, placement)]
    warnings += relro_warnings(image) if "relro" in tables else []
    warnings += [finding for finding in findings if finding.kind == HIDDEN_LEAF]
    findings = [finding for finding in findings if finding.kind != HIDDEN_LEAF]
    result = measure_coverage(checker, decoder.references, sites, frames.is_unwind, foreign)
    return result._replace(
        findings=objects.in_order(findings), tables=tuple(tables), warnings=tuple(warnings)
    )


def _check_tables(
    image: Image, fdes: list[LinkedFde], targets: Targets, placement: Placement, libraries: Sequence[ElfFile]
) -> dict[str, Iterator[Finding]]:
    """The check of each table that the image has, by the name that the result gives it."""
    checks = {}
    if image.is_hosted:
        checks["segments"] = segment_findings(image)
    if image.tags and image.has_segment(elf.PT_DYNAMIC):
        checks["dynamic"] = dynamic_findings(image)
    if "dynamic" in checks and image.file.find_section(elf.SHT_DYNSYM):
        checks["dynsym"] = dynamic_symbol_findings(image, targets.symbol_map)
        checks["hash"] = hash_findings(image)
        checks["versions"] = version_findings(image, targets.objects, placement.live, libraries)
    if image.has_segment(elf.PT_GNU_RELRO) and image.has_libc:
        checks["relro"] = relro_findings(image)
    if all(image.sizes[image.section_named(name)] for name in (EH_FRAME, EH_FRAME_HDR)):
        checks["eh_frame_hdr"] = eh_frame_hdr_findings(image, fdes)
    return checks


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


def _section_findings(walker: Walker, placement: Placement) -> Iterator[Finding]:
    objects = walker.objects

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
            if (
                objects.sections.flags[section] & elf.SHF_EXECINSTR
                and objects.sections.size[section] % 4 == 0
            ):
                align = max(align, 4)
            if walker.may_drop(align, bool(objects.sections.flags[section] & elf.SHF_EXECINSTR)):
                align = 4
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


def _stale_branch_findings(branches: Branches, targets: Targets, placement: Placement) -> Iterator[Finding]:
    """A branch with no relocation keeps its distance, whatever was deleted within it."""
    objects = targets.objects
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
