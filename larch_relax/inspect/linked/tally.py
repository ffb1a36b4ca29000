"""Counting what was verified, and what was not and why."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.judging import Judge
from larch_relax.inspect.linked.references import References
from larch_relax.inspect.linked.results import REASONS, LinkCheck, Unverified, Verdict, Verified
from larch_relax.inspect.objects import Objects
from larch_relax.inspect.sites import Sites

_EXAMPLES = 3


def tally(
    judge: Judge, everything: References, sites: Sites, is_unwind: Mask, doubted: set[int]
) -> LinkCheck:
    """`judge` has seen only the references of placed sections. The result has no findings yet."""
    objects = judge.objects
    of_section, compared = _section_verdicts(judge, is_unwind, doubted)
    is_walked = (of_section == Verdict.RIGHT) | (of_section == Verdict.OUT_OF_STEP)
    is_used = ~objects.in_archive
    is_used[objects.file_of_section[is_walked]] = True
    # A linker reads these, and copies none of them.
    is_advice = objects.sections.flags & elf.SHF_EXCLUDE > 0
    counts = is_used[objects.file_of_section] & objects.has_bytes & ~is_advice
    left = (objects.sections.size - compared) * counts

    judged = is_walked[judge.references.owner]
    unjudged = everything.take(counts[everything.owner] & ~is_walked[everything.owner])
    rows = np.concatenate((judge.references.row[judged], unjudged.row))
    verdicts = np.concatenate((judge.verdicts[judged], of_section[unjudged.owner]))
    verdicts[(verdicts == Verdict.OUT_OF_STEP) & is_unwind[objects.relocations.section[rows]]] = (
        Verdict.UNWIND
    )

    unverified = list(_unverified(objects, of_section, left, rows, verdicts))
    verified = Verified(
        int(np.count_nonzero((of_section == Verdict.RIGHT) & (compared > 0))),
        int(compared.sum()),
        int(np.count_nonzero(verdicts == Verdict.RIGHT)),
        *_site_counts(judge, sites, of_section),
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


def _section_verdicts(judge: Judge, is_unwind: Mask, doubted: set[int]) -> tuple[Column, Column]:
    """Also gives how many bytes of each were found as they should be."""
    objects, placement = judge.objects, judge.placement
    verdicts = np.where(objects.merged, Verdict.MERGED, Verdict.NOT_FOUND)
    verdicts[is_unwind] = Verdict.UNWIND
    verdicts[list(placement.outvoted)] = list(placement.outvoted.values())
    compared = np.zeros(len(verdicts), np.int64)
    for section, walk in placement.walks.items():
        if section in doubted:
            verdicts[section] = Verdict.DIFFERS
        elif not judge.image.sections.stored[walk.spans[0].output]:
            verdicts[section] = Verdict.NO_CONTENTS
        else:
            is_whole = walk.matched == objects.sections.size[section] * objects.has_bytes[section]
            verdicts[section] = Verdict.RIGHT if is_whole and not walk.mismatches else Verdict.OUT_OF_STEP
            compared[section] = walk.matched
    frames = np.array(list(placement.frame_spans.values()), object).reshape(-1, 4)[:, :2].astype(np.int64)
    np.add.at(compared, objects.sections_at(frames[:, 0]), frames[:, 1] - frames[:, 0])
    return verdicts, compared


def _site_counts(judge: Judge, sites: Sites, of_section: Column) -> tuple[int, int]:
    """The boundaries that hold and the sequences that were shortened, in sections with nothing wrong."""
    is_sound = of_section == Verdict.RIGHT
    is_sound[judge.references.owner[judge.verdicts == Verdict.WRONG]] = False
    sites = sites.take(is_sound[judge.objects.sections_at(sites.start)])
    start, end = judge.targets.locations.of(sites.start), judge.targets.locations.of(sites.end)
    is_shorter = end.address - start.address < sites.end - sites.start
    return int(np.count_nonzero(sites.boundary)), int(np.count_nonzero(is_shorter & (sites.boundary == 0)))
