"""What a check found wrong."""

from larch_relax.errors import printable
from larch_relax.tuples import NamedTuple


class Finding(NamedTuple):
    """`kind` is a stable name for scripts. `address` is where the place ended up in a linked file."""

    kind: str
    file: str
    section: str | None
    offset: int | None
    message: str
    address: int | None = None

    @property
    def place(self) -> str:
        offset = "" if self.offset is None else f"{self.offset:+#x}"
        return self.file if self.section is None else f"{self.file}:({self.section}{offset})"

    def at(self, address: int) -> "Finding":
        return self._replace(address=address % (1 << 64))

    def __str__(self) -> str:
        address = "" if self.address is None else f" at {self.address:#x}"
        return printable(f"{self.place}{address}: {self.message} [{self.kind}]")
