"""`@file` arguments, as the GNU tools read them."""

import codecs
import os
import shlex
from collections.abc import Iterable

from larch_relax.errors import error
from larch_relax.files import map_file

MAX_NESTING = 32
MAX_FILES = 10_000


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
        pending += [(inner, depth + 1) for inner in reversed(_read_words(word[1:]))]
    return words


def _read_words(path: str) -> list[str]:
    contents = map_file(path)[:].removeprefix(codecs.BOM_UTF8)
    if b"\0" in contents:
        raise error(path, "a response file must be plain text, but this is UTF-16 or binary")
    try:
        return shlex.split(os.fsdecode(contents))
    except ValueError as cause:
        raise error(path, f"cannot split into arguments: {str(cause).lower()}") from None
