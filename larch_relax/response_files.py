"""`@file` arguments, as the GNU tools read them."""

import codecs
import os
import re
from collections.abc import Iterable

from larch_relax.errors import error
from larch_relax.files import map_file

MAX_NESTING = 32
MAX_FILES = 10_000

_QUOTED = r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.?)"""
_WORD = rf"""(?:[^\s'"\\]++|{_QUOTED})++|['"]"""
_ESCAPE = r"""\\[\s\\'"]"""


def expand(arguments: Iterable[str]) -> list[str]:
    words: list[str] = []
    pending = [(word, 0) for word in reversed(list(arguments))]
    files_read = 0
    while pending:
        word, depth = pending.pop()
        if not word.startswith("@") or word == "@":
            words.append(word)
            continue
        files_read += 1
        if depth == MAX_NESTING or files_read > MAX_FILES:
            raise error(word[1:], "response files nest too deep; does one name itself?")
        pending += [(inner, depth + 1) for inner in reversed(_split(word[1:], map_file(word[1:])[:]))]
    return words


def _split(path: str, contents: bytes) -> list[str]:
    """Quotes and backslashes work as in a POSIX shell, which is how binutils 2.44 reads them."""
    if b"\0" in contents:
        raise error(path, "a response file must be plain text, but this is UTF-16 or binary")
    try:
        text = os.fsdecode(contents.removeprefix(codecs.BOM_UTF8)).replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise error(path, "on Windows, a response file must be saved as UTF-8") from None
    # A compiler doubles each backslash of a path. People and `dir /b` do not.
    if os.name == "nt" and "\\" in re.sub(_ESCAPE, "", text):
        text = text.replace("\\", "\\\\")
        text = re.sub(r"""("[^"]*")|'""", lambda match: match[1] or "\\'", text)
    words, quoted = [], re.compile(_QUOTED, re.DOTALL)
    for match in re.finditer(_WORD, text, re.DOTALL | re.ASCII):
        word = match[0]
        if word in ("'", '"'):
            line = text.count("\n", 0, match.start()) + 1
            raise error(f"{path}:{line}", "cannot split into arguments: no closing quotation")
        # A backslash that only continues the line is no argument.
        if word.replace("\\\n", ""):
            words.append(quoted.sub(_unquote, word))
    return words


def _unquote(match: re.Match[str]) -> str:
    single, double, escaped = match.groups()
    if double is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", double)
    return single if single is not None else escaped.strip("\n")
