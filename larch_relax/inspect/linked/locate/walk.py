"""Walking an input section and the linked bytes side by side.

At each site the linker may have kept any number of instructions. The walk keeps a hypothesis for each
number that fits, and the unchanged bytes that follow soon rule out all but one.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.align import NOP, NOP_BYTES
from larch_relax.arch.relocations import Target
from larch_relax.columns import distinct, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.inspect.disassembly import spell_word
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.masks import fixed_bits
from larch_relax.inspect.linked.locations import Span
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects import decode
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import Sites
from larch_relax.tuples import NamedTuple

MAX_HYPOTHESES = 16
MAX_MISMATCHES = 20
MAX_DROPPED_BOUNDARY = 32
_SITES_TO_FIND_START = 8
_MIN_MISMATCH_GAP = 64
"""A second mismatch as near as this means that the walk is out of step, so it stops."""
_FRESH_OPCODES = {code.bits for code in (op.LU12I_W, op.PCADDI, op.PCALAU12I, op.PCADDU12I, op.PCADDU18I)}


class Anchor(NamedTuple):
    """A byte of an input section that is believed to be at `address`, in section `output` of the image."""

    position: int
    address: int
    output: int


class Mismatch(NamedTuple):
    kind: str
    position: int
    address: int
    message: str


class Walk(NamedTuple):
    """`matched` counts the input bytes that were found as they should be."""

    spans: list[Span]
    mismatches: list[Mismatch]
    matched: int


class _Site(NamedTuple):
    start: int
    end: int
    boundary: int = 0
    max_bytes: int = 0
    registers: int = 0
    target: int = 0
    opens: int = 0
    closes: int = 0


class _Hypothesis(NamedTuple):
    """A linked list of the sites that shrank. After the last, position + `shift` indexes the image."""

    before: "_Hypothesis | None"
    site_start: int
    site_end: int
    shift: int
    origin: int
    """The shift at the start of the walk."""

    def then(self, site: _Site, shift: int) -> "_Hypothesis":
        return self if shift == self.shift else _Hypothesis(self, site.start, site.end, shift, self.origin)

    @staticmethod
    def starting_at(position: int, shift: int) -> "_Hypothesis":
        return _Hypothesis(None, position, position, shift, shift)


class Template:
    """What the bytes of the objects must look like after any link: fixed bits, and sites that may shrink."""

    def __init__(self, objects: Objects, sites: Sites) -> None:
        self.objects = objects
        self.mask = fixed_bits(objects)
        self.sites = list(map(_Site._make, rows_of(*(getattr(sites, member) for member in _Site._fields))))
        self.site_starts: list[int] = sites.start.tolist()
        self.site_bytes: list[int] = running_total(sites.end - sites.start).tolist()


class Walker:
    def __init__(self, template: Template, image: Image, *, drop_padding: bool = False) -> None:
        self.drop_padding = drop_padding
        self.objects, self.mask, self.sites = template.objects, template.mask, template.sites
        self._site_starts, self._site_bytes = template.site_starts, template.site_bytes
        self.image = image

    def walk(self, section: int, anchor: Anchor, resync_points: Iterable[Anchor] = ()) -> Walk:
        """A walk that gets out of step goes on at the next of the `resync_points`, which are sorted."""
        sections = self.objects.sections
        start = int(self.objects.bases[section])
        end = start + int(sections.size[section])
        has_bytes = self.objects.has_bytes[section] and self.image.is_stored[anchor.output]
        if start == end or not has_bytes:
            return Walk(
                [
                    Span(
                        start, end, self.image.wrap(anchor.address - (anchor.position - start)), anchor.output
                    )
                ],
                [],
                0,
            )
        is_code = bool(sections.flags[section] & elf.SHF_EXECINSTR)

        def walk_from(position: int, addresses: Sequence[int], known: Anchor) -> Walk:
            return _Scan(self, known.output, is_code).walk(position, end, addresses, known)

        addresses = self._possible_starts(start, anchor, int(sections.align[section]) or 1)
        spans, mismatches, matched = walk_from(start, addresses, anchor)
        if is_code and sections.align[section] > 4 and (mismatches or not _agrees_with(spans, anchor)):
            # --drop-padding or a script's SUBALIGN may have put it off its boundary.
            unaligned = walk_from(start, self._possible_starts(start, anchor, 4), anchor)
            if unaligned.matched > matched or self.may_drop(int(sections.align[section]), is_code):
                spans, mismatches, matched = unaligned
        for point in resync_points if mismatches else ():
            if len(mismatches) >= MAX_MISMATCHES:
                break
            if max(spans[-1].end, mismatches[-1].position) < point.position < end:
                rest = walk_from(point.position, [point.address], point)
                spans += rest.spans
                mismatches += rest.mismatches
                matched += rest.matched
        return Walk(spans, mismatches, matched)

    def may_drop(self, boundary: int, is_code: bool) -> bool:
        """Whether a boundary need not hold for the walk. `dropped_padding.py` judges those that do not."""
        return self.drop_padding and is_code and 4 < boundary <= MAX_DROPPED_BOUNDARY

    def sites_between(self, start: int, end: int) -> range:
        return range(bisect_left(self._site_starts, start), bisect_left(self._site_starts, end))

    def _possible_starts(self, start: int, anchor: Anchor, align: int) -> Sequence[int]:
        sites = self.sites_between(start, anchor.position)
        unshrunk = anchor.address - (anchor.position - start)
        last = unshrunk + self._site_bytes[sites.stop] - self._site_bytes[sites.start]
        aligned = range(unshrunk + -unshrunk % align, last + 1, max(align, 4))
        return aligned or range(unshrunk, last + 1, 4)


class _Scan:
    """One unbroken walk, within one section of the image."""

    def __init__(self, walker: Walker, output: int, is_code: bool) -> None:
        image = walker.image
        self.walker = walker
        self.output = output
        self.is_code = is_code
        self.wanted, self.mask, self.found = walker.objects.data.data, walker.mask.data, image.bytes
        self.low = int(image.starts[output])
        self.high = self.low + int(image.sizes[output])
        self.bias = int(image.addresses[output]) - self.low
        """From an index into the image's bytes to an address."""

    def walk(self, start: int, end: int, addresses: Sequence[int], anchor: Anchor) -> Walk:
        """`addresses` are those at which the first byte may be."""
        numbers = self.walker.sites_between(start, end)
        hypotheses = [_Hypothesis.starting_at(start, address - self.bias - start) for address in addresses]
        mismatches: list[Mismatch] = []
        site, changed = _Site(start, start), 0
        for number in range(numbers.start, numbers.stop + 1):
            following = self.walker.sites[number] if number < numbers.stop else _Site(end, end)
            survivors = self._advance(hypotheses, site, following.start, strict=True)
            if not survivors:
                survivors, mismatch, changed_bytes = self._recover(hypotheses, site, following.start)
                changed += changed_bytes
                is_repeat = (
                    bool(mismatches) and mismatch.position - mismatches[-1].position < _MIN_MISMATCH_GAP
                )
                mismatches += [] if is_repeat else [mismatch]
                if is_repeat or not survivors:
                    matched = max(mismatch.position - start - changed, 0)
                    return Walk(self._spans(hypotheses[0], site.start), mismatches, matched)
            if len(survivors) > 1 and site.end <= anchor.position <= following.start:
                shift = anchor.address - self.bias - anchor.position
                survivors = [hypothesis for hypothesis in survivors if hypothesis.shift == shift] or survivors
            is_before_anchor = following.start < anchor.position
            is_undecided = len(survivors) > MAX_HYPOTHESES and number - numbers.start > _SITES_TO_FIND_START
            if is_before_anchor and is_undecided:
                # Code that repeats itself hides where the section starts, so that part stays unverified.
                return self.walk(anchor.position, end, [anchor.address], anchor)
            hypotheses = survivors if is_before_anchor else survivors[:MAX_HYPOTHESES]
            site = following
        spans = self._spans(hypotheses[0], end)
        return Walk(spans, mismatches, end - spans[0].start - changed)

    def _advance(
        self, hypotheses: list[_Hypothesis], site: _Site, run_end: int, *, strict: bool
    ) -> list[_Hypothesis]:
        """The hypotheses that explain the site and the unchanged run of bytes behind it."""
        mask = int.from_bytes(self.mask[site.end : run_end], "little")
        wanted = int.from_bytes(self.wanted[site.end : run_end], "little") & mask
        survivors: dict[int, _Hypothesis] = {}
        for hypothesis, shift in self._past_site(hypotheses, site, strict):
            start, end = site.end + shift, run_end + shift
            if shift in survivors:
                if survivors[shift].origin != hypothesis.origin:
                    # Two starts of the section explain the same bytes, so all before here stays unverified.
                    survivors[shift] = _Hypothesis.starting_at(site.end, shift)
            elif (
                self.low <= start
                and end <= self.high
                and int.from_bytes(self.found[start:end], "little") & mask == wanted
            ):
                survivors[shift] = hypothesis.then(site, shift)
        return list(survivors.values())

    def _past_site(
        self, hypotheses: list[_Hypothesis], site: _Site, strict: bool
    ) -> list[tuple[_Hypothesis, int]]:
        """Each hypothesis, with each shift that the site can leave it."""
        size = site.end - site.start
        choose = self._padding_sizes if site.boundary else self._sequence_sizes
        choices = []
        for hypothesis in hypotheses:
            shift = hypothesis.shift
            if not size:
                choices.append((hypothesis, shift))
            elif self.low <= site.start + shift <= self.high:
                for kept in choose(site, site.start + shift, strict):
                    choices.append((hypothesis, shift + kept - size))
        return choices

    def _needed_padding(self, site: _Site, index: int) -> int:
        needed = -(index + self.bias) % site.boundary
        return 0 if 0 < site.max_bytes < needed else needed

    def _padding_sizes(self, site: _Site, index: int, strict: bool) -> Sequence[int]:
        needed = self._needed_padding(site, index)
        if strict:
            is_nops = needed % 4 or self.found[index : index + needed] == NOP_BYTES * (needed // 4)
            return [needed] * bool(is_nops) + [0] * self.walker.may_drop(site.boundary, self.is_code)
        present = 0
        while present < site.boundary and self.found[index + present : index + present + 4] == NOP_BYTES:
            present += 4
        return [present, needed]

    def _sequence_sizes(self, site: _Site, index: int, strict: bool) -> Sequence[int]:
        """The likeliest first: the longest in which each instruction builds on the one before."""
        count = min(site.end - site.start, self.high - index) // 4
        if not strict:
            return range(4 * count, -1, -4)
        likely, unlikely = [] if site.closes else [0], []
        started = restarted = False
        for kept, word in enumerate(struct.unpack_from(f"<{count}I", self.found, index), start=1):
            if word == NOP:
                unlikely.append(4 * kept)
                continue
            is_branch, is_fresh = word >> 27 == op.B.bits >> 27, _starts_afresh(word)
            is_related = site.target == Target.CALL if is_branch else site.registers >> op.rd(word) & 1
            if not is_related or (site.opens and not started and not is_fresh):
                break
            # A linker that cannot delete may leave dead instructions in front of the live ones.
            restarted |= started and is_fresh
            started = True
            # An instruction based on $zero or $tp replaces a low part, which this site lacks.
            is_early = site.opens and not site.closes and is_fresh and word & 0xFE000000 not in _FRESH_OPCODES
            if restarted or is_early:
                unlikely.append(4 * kept)
            else:
                likely.append(4 * kept)
            if decode.is_jump(word):
                break
        return likely[::-1] + unlikely

    def _recover(
        self, hypotheses: list[_Hypothesis], site: _Site, run_end: int
    ) -> tuple[list[_Hypothesis], Mismatch, int]:
        """Names the fault. Gives the hypotheses that can go on, and how many bytes differ."""
        if survivors := self._advance(hypotheses, site, run_end, strict=False):
            return survivors[:1], self._site_mismatch(site, survivors[0]), 4
        choices = [each.then(site, shift) for each, shift in self._past_site(hypotheses, site, strict=True)]
        if not choices:
            return [], self._site_mismatch(site, hypotheses[0], is_past=False), 0
        differences = [
            (self._differences(site.end, run_end, hypothesis.shift), hypothesis)
            for hypothesis in choices[:MAX_HYPOTHESES]
        ]
        offsets, hypothesis = min(differences, key=lambda pair: (len(pair[0]) > 1, -pair[0][0]))
        mismatch = self._run_mismatch(site.end + offsets[0], hypothesis.shift)
        is_inside = self.low <= site.end + hypothesis.shift and run_end + hypothesis.shift <= self.high
        goes_on = is_inside and (len(offsets) == 1 or not self.is_code)
        return [hypothesis] * goes_on, mismatch, 4 * len(offsets) * goes_on

    def _differences(self, start: int, end: int, shift: int) -> list[int]:
        """The offsets of the words that differ, up to the first that is outside the image's section."""
        size = min(end, self.high - shift) - start if start + shift >= self.low else 0
        size = max(size, 0)
        found = self.walker.image.data[start + shift : start + shift + size]
        differs = (self.walker.objects.data[start : start + size] ^ found) & self.walker.mask[
            start : start + size
        ]
        offsets: list[int] = distinct(np.flatnonzero(differs) & ~3).tolist()
        return offsets or [size]

    def _run_mismatch(self, position: int, shift: int) -> Mismatch:
        index = position + shift
        if not self.low <= index < self.high:
            return Mismatch("lost-bytes", position, index + self.bias, "this lies outside its output section")
        wanted, found = bytes(self.wanted[position : position + 4]), bytes(self.found[index : index + 4])
        if not self.is_code:
            message = f"the bytes {wanted.hex(' ')} became {found.hex(' ')}"
            return Mismatch("changed-data", position, index + self.bias, message)
        message = f"the instruction {_spell(wanted)} is missing; {_spell(found)} is in its place"
        return Mismatch("changed-code", position, index + self.bias, message)

    def _site_mismatch(self, site: _Site, hypothesis: _Hypothesis, is_past: bool = True) -> Mismatch:
        before = (
            hypothesis.before
            if is_past and hypothesis.before and hypothesis.site_start == site.start
            else hypothesis
        )
        index = site.start + before.shift
        if not site.boundary:
            first = _spell(self.found[index : index + 4])
            message = f"this sequence became something else, which starts with {first}"
            return Mismatch("changed-code", site.start, index + self.bias, message)
        kept, needed = site.end + hypothesis.shift - index, self._needed_padding(site, index)
        message = f"the padding for a boundary of {site.boundary} bytes should be {needed} bytes of NOPs"
        if is_past and kept != needed:
            message += f", but is {kept}: what follows is at {hex_address(index + kept + self.bias)}"
        return Mismatch("broken-boundary", site.start, index + self.bias, message)

    def _spans(self, last: _Hypothesis, end: int) -> list[Span]:
        spans, wrap = [], self.walker.image.wrap
        hypothesis: _Hypothesis | None = last
        while hypothesis:
            spans.append(
                Span(
                    hypothesis.site_end,
                    end,
                    wrap(hypothesis.site_end + hypothesis.shift + self.bias),
                    self.output,
                )
            )
            end, hypothesis = hypothesis.site_start, hypothesis.before
        return spans[::-1]


def _agrees_with(spans: list[Span], anchor: Anchor) -> bool:
    around = [span for span in spans if span.start <= anchor.position < span.end]
    return all(span.address + anchor.position - span.start == anchor.address for span in around)


def _starts_afresh(word: int) -> bool:
    """Whether the instruction needs nothing from one before it."""
    if word & 0xFE000000 in _FRESH_OPCODES or word >> 27 == op.B.bits >> 27:
        return True
    return not op.LU32I_D.matches(word) and op.rj(word) in (op.ZERO, op.TP) and not op.ADD_D.matches(word)


def _spell(word: bytes | bytearray) -> str:
    return spell_word(int.from_bytes(word, "little"))
