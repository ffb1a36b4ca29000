"""Objects' paths: their parts, and short names for the summary and the page."""

import re
from collections import Counter
from collections.abc import Iterable

from larch_relax.errors import printable

_MEMBER = re.compile(r"\([^()]*\)\Z")
_FOLDER_END = re.compile(r"[/\\]")


def path_parts(path: str) -> list[str]:
    """An archive's name and its member's are one part."""
    cut = member.start() if (member := _MEMBER.search(path)) else len(path)
    *folders, name = _FOLDER_END.split(path[:cut])
    return [*folders, name + path[cut:]]


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Each object with only as many of its folders as tell it from the others."""
    waiting, names, depth = {path: path_parts(path) for path in paths}, {}, 0
    while waiting:
        depth += 1
        tails = {path: "/".join(parts[-depth:]) for path, parts in waiting.items()}
        counts = Counter(tails.values())
        for path, tail in tails.items():
            if counts[tail] == 1 or depth >= len(waiting[path]):
                names[path] = printable(tail)
                del waiting[path]
    return names
