"""Text files that list names, one to a line."""

import codecs
import re

from larch_relax.errors import error
from larch_relax.files import FileData, map_file


def plain_text(path: str, data: FileData) -> bytes:
    text = data[:].removeprefix(codecs.BOM_UTF8)
    if b"\0" in text:
        raise error(path, "a list must be plain text, but this is UTF-16 or binary")
    return text


def lines_of(path: str, data: FileData) -> list[bytes]:
    """Without comments and blank lines."""
    lines = plain_text(path, data).splitlines()
    return [name for line in lines if (name := re.sub(rb"(^|\s)#.*", b"", line).strip())]


def read_lines(path: str, files_read: list[str]) -> list[bytes]:
    files_read.append(path)
    return lines_of(path, map_file(path))
