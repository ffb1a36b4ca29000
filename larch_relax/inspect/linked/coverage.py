"""Counting what was verified, and what was not and why."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, Mask, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.reference_check import ReferenceChecker
from larch_relax.inspect.linked.references import References
from larch_relax.inspect.linked.results import REASONS, LinkCheck, Unverified, Verdict, Verified
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import Sites

_EXAMPLES = 3


def measure_coverage(
    checker: ReferenceChecker, everything: References, sites: Sites, is_unwind: Mask, foreign: set[int]
) -> LinkCheck:
    """`checker` has seen only the references of placed sections. The result has no findings yet."""
    objects = checker.objects
    of_section, compared = _section_verdicts(checker, is_unwind, foreign)
    is_walked = (of_section == Verdict.RIGHT) | (of_section == Verdict.OUT_OF_STEP)
    is_used = ~objects.in_archive
    is_used[objects.file_of_section[is_walked]] = True
    # A linker reads these, and copies none of them.
    is_excluded = objects.sections.flags & elf.SHF_EXCLUDE > 0
    counts = is_used[objects.file_of_section] & objects.has_bytes & ~is_excluded
    left = (objects.sections.size - compared) * counts

    checked = is_walked[checker.references.owner]
    unchecked = take(everything, counts[everything.owner] & ~is_walked[everything.owner])
    rows = np.concatenate((checker.references.row[checked], unchecked.row))
    verdicts = np.concatenate((checker.verdicts[checked], of_section[unchecked.owner]))
    verdicts[(verdicts == Verdict.OUT_OF_STEP) & is_unwind[objects.relocations.section[rows]]] = (
        Verdict.UNWIND
    )

    unverified = list(_unverified(objects, of_section, left, rows, verdicts))
    verified = Verified(
        int(np.count_nonzero((of_section == Verdict.RIGHT) & (compared > 0))),
        int(compared.sum()),
        int(np.count_nonzero(verdicts == Verdict.RIGHT)),
        *_site_counts(checker, sites, of_section),
    )
    return LinkCheck([], verified, unverified, int(is_used.sum()), int((~is_used).sum()))


def _unverified(
    objects: Objects, of_section: Column, left: Column, rows: Column, of_row: Column
) -> Iterator[Unverified]:
    """`left` has the bytes of each section that were not compared."""
    for verdict, reason in REASONS.items():
        sections, missed = np.flatnonzero((of_section == verdict) & (left > 0)), rows[of_row == verdict]
        largest = sections[np.argsort(-left[sections], kind="stable")[:_EXAMPLES]].tolist()
        examples = [objects.finding("", section, None, "").place for section in largest]
        examples = examples or [objects.finding_at("", row, "").place for row in missed[:_EXAMPLES].tolist()]
        if examples:
            yield Unverified(reason, int(left[sections].sum()), len(missed), tuple(examples))


def _section_verdicts(checker: ReferenceChecker, is_unwind: Mask, foreign: set[int]) -> tuple[Column, Column]:
    """Also gives how many bytes of each were found as they should be."""
    objects, placement = checker.objects, checker.placement
    verdicts = np.where(objects.merged, Verdict.MERGED, Verdict.NOT_FOUND)
    verdicts[is_unwind] = Verdict.UNWIND
    verdicts[list(placement.overridden)] = list(placement.overridden.values())
    compared = np.zeros(len(verdicts), np.int64)
    for section, walk in placement.walks.items():
        if section in foreign:
            verdicts[section] = Verdict.DIFFERS
        elif not checker.image.is_stored[walk.spans[0].output]:
            verdicts[section] = Verdict.NO_CONTENTS
        else:
            is_whole = walk.matched == objects.sections.size[section] * objects.has_bytes[section]
            verdicts[section] = Verdict.RIGHT if is_whole and not walk.mismatches else Verdict.OUT_OF_STEP
            compared[section] = walk.matched
    frames = np.array(list(placement.frame_spans.values()), object).reshape(-1, 4)[:, :2].astype(np.int64)
    np.add.at(compared, objects.sections_at(frames[:, 0]), frames[:, 1] - frames[:, 0])
    return verdicts, compared


def _site_counts(checker: ReferenceChecker, sites: Sites, of_section: Column) -> tuple[int, int]:
    """The boundaries that hold and the sequences that were shortened, in sections with nothing wrong."""
    is_sound = of_section == Verdict.RIGHT
    is_sound[checker.references.owner[checker.verdicts == Verdict.WRONG]] = False
    sites = take(sites, is_sound[checker.objects.sections_at(sites.start)])
    start, end = checker.targets.locations.of(sites.start), checker.targets.locations.of(sites.end)
    is_shorter = end.address - start.address < sites.end - sites.start
    return int(np.count_nonzero(sites.boundary)), int(np.count_nonzero(is_shorter & (sites.boundary == 0)))
