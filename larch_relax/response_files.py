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
_WORDS = rf"""(?P<plain>[^'"\\]+(?:\s|\Z))|(?:[^\s'"\\]++|{_QUOTED})++|['"]"""
"""A run of words with no quoting, one word with some, or a quotation mark that is not closed."""
_ESCAPE = r"""\\[\s\\'"]"""


def expand(arguments: Iterable[str]) -> list[str]:
    words: list[str] = []
    pending = [iter(arguments)]
    files_read = 0
    while pending:
        for word in pending[-1]:
            if word.startswith("@") and word != "@":
                files_read += 1
                if len(pending) > MAX_NESTING or files_read > MAX_FILES:
                    raise error(word[1:], "response files nest too deep; does one name itself?")
                pending.append(iter(_split(word[1:], map_file(word[1:])[:])))
                break
            words.append(word)
        else:
            pending.pop()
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
    words: list[str] = []
    for match in re.finditer(_WORDS, text, re.DOTALL | re.ASCII):
        word = match[0]
        if match["plain"]:
            words += re.findall(r"\S+", word, re.ASCII)
        elif word in ("'", '"'):
            line = text.count("\n", 0, match.start()) + 1
            raise error(f"{path}:{line}", "cannot split into arguments: no closing quotation")
        # A backslash that only continues the line is no argument.
        elif word.replace("\\\n", ""):
            words.append(re.sub(_QUOTED, _unquote, word, flags=re.DOTALL))
    return words


def _unquote(match: re.Match[str]) -> str:
    single, double, escaped = match.groups()
    if double is not None:
        return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", double)
    return single if single is not None else escaped.strip("\n")
