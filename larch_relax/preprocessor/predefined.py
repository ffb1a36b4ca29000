"""The macros whose text depends on where and when they are used."""

import os
import time
from collections.abc import Callable
from itertools import count

from larch_relax.preprocessor.expansion import HAS_INCLUDE
from larch_relax.preprocessor.includes import OpenFile
from larch_relax.preprocessor.limits import Fault
from larch_relax.preprocessor.macros import Macro
from larch_relax.preprocessor.tokens import escaped


def builtin_macros(stack: list[OpenFile], line: Callable[[], int]) -> dict[str, Macro]:
    counter = count()
    computed: dict[str, Callable[[], str]] = {
        "__LINE__": lambda: str(line()),
        "__FILE__": lambda: _string(stack[-1].name),
        "__FILE_NAME__": lambda: _string(os.path.basename(stack[-1].name)),
        "__BASE_FILE__": lambda: _string(stack[0].path),
        "__INCLUDE_LEVEL__": lambda: str(len(stack) - 1),
        "__COUNTER__": lambda: str(next(counter)),
        "__DATE__": lambda: _string(_now()[4:11] + _now()[20:]),
        "__TIME__": lambda: _string(_now()[11:19]),
        "__TIMESTAMP__": lambda: _string(_changed(stack[-1].path)),
    }
    for name in HAS_INCLUDE:
        computed[name] = _only_in_condition
    macros = {name: Macro(name, None, False, "") for name in computed}
    for name, compute in computed.items():
        macros[name].compute = compute
    return macros


def _string(text: str) -> str:
    return f'"{escaped(text)}"'


def _now() -> str:
    """In the form `Sat Jan  2 12:00:00 2027`. Reproducible builds set SOURCE_DATE_EPOCH."""
    fixed = os.environ.get("SOURCE_DATE_EPOCH")
    try:
        return time.asctime(time.gmtime(int(fixed)) if fixed else time.localtime())
    except (ValueError, OverflowError, OSError):
        raise Fault("SOURCE_DATE_EPOCH must be a number of seconds since 1970") from None


def _changed(path: str) -> str:
    return time.ctime(os.path.getmtime(path)) if os.path.isfile(path) else "??? ??? ?? ??:??:?? ????"


def _only_in_condition() -> str:
    raise Fault("__has_include works only in #if and #elif")
