"""MEMORY regions, as they fill during a pass."""

from collections.abc import Callable, Iterator, Sequence

from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.passes.output_sections import OutputSection, OutputSections
from larch_relax.linker.script.values import MASK

_ATTRIBUTE_TESTS: dict[str, Callable[[OutputSection], object]] = {
    "r": lambda output: not output.flags & elf.SHF_WRITE,
    "w": lambda output: output.flags & elf.SHF_WRITE,
    "x": lambda output: output.flags & elf.SHF_EXECINSTR,
    "a": lambda output: True,
    "i": lambda output: output.is_stored,
    "l": lambda output: output.is_stored,
}


class MemoryRegion:
    """A region, or all of memory."""

    def __init__(self, origin: int, length: int, attributes: str = "") -> None:
        self.origin, self.length, self.attributes = origin, length, attributes
        self.current = origin
        self._last: tuple[int, int] | None = None
        """Where the last section here runs and is loaded, leaving out those with a load region."""
        self._first_outside: tuple[int, int] | None = None
        """The number and the address of an output section."""

    def accepts(self, output: OutputSection) -> bool:
        wanted, _, unwanted = self.attributes.partition("!")
        return _has_any(output, wanted) and not _has_any(output, unwanted)

    def claim(self, first: int, start: int, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        """For the output sections from number `first` on, which lie in a row."""
        end, self.current = self.origin + self.length, ((start + offsets[-1]) & MASK) + sizes[-1]
        if self._first_outside or self.origin <= start <= min(end, MASK) - offsets[-1] - sizes[-1]:
            return
        for number, (offset, size) in enumerate(zip(offsets, sizes, strict=True), first):
            if not self.origin <= (address := (start + offset) & MASK) <= end - size:
                self._first_outside = number, address
                break

    def load_address_for(self, address: int, size: int) -> int:
        """As far from where it runs as the last section's, unless it lies wholly below that."""
        last, last_load = self._last or (0, 0)
        return address if size and address + size <= last else address + last_load - last

    def note_load_address(self, address: int, load_address: int, size: int) -> None:
        if size or (address >= self._last[0] if self._last else address != load_address):
            self._last = address, load_address

    def errors(self, name: bytes, plan: OutputSections) -> Iterator[Diagnostic]:
        if self._first_outside is None:
            return
        (number, address), region = self._first_outside, decode_name(name)
        if self.origin <= address <= self.origin + self.length:
            excess = self.current - self.origin - self.length
            cause = f"does not fit in region {region}, which overflows by {excess} bytes"
        else:
            cause = f"is at {address:#x}, outside region {region}"
        yield Diagnostic(plan.place_of(number), f"{decode_name(plan.names[number])} {cause}")


def _has_any(output: OutputSection, attributes: str) -> bool:
    return any(_ATTRIBUTE_TESTS[letter](output) for letter in attributes if letter != "!")
