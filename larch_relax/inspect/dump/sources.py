"""The line table and the source files of a listing, each read only if it is asked for."""

from functools import cached_property
from typing import TYPE_CHECKING

from larch_relax.inspect.dump.listing import Listing

if TYPE_CHECKING:
    from larch_relax.inspect.dump.source_lines import SourceLines
    from larch_relax.inspect.dump.source_text import SourceText


class Sources:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    @cached_property
    def lines(self) -> "SourceLines":
        from larch_relax.inspect.dump.source_lines import read_source_lines

        return read_source_lines(self._listing)

    @cached_property
    def text(self) -> "SourceText":
        from larch_relax.inspect.dump.source_text import SourceText

        return SourceText(self.lines, self._listing.options.source_folders)
