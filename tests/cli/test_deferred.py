"""A module whose loading was put off works all the same."""

import sys

import pytest

from tests.tools import run

START = """from larch_relax.cli.deferred import defer_unused_imports
defer_unused_imports()
import numpy, elftools.construct
"""
USES = [
    "print(numpy.matrix([[1, 1], [1, 0]]) ** 9, numpy.roots([1, -3, 2]), numpy.linalg.det([[2]]))",
    "from numpy.linalg._linalg import norm; print(norm([3, 4]), numpy.linalg.det([[2]]))",
    "import pickle; print(pickle.loads(pickle.dumps(numpy.arange(3))))",
    "from textwrap import *; print(dedent('  a'))",
    "print(repr(elftools.construct.Container(a=1)), elftools.construct.Container(a=1))",
    "import traceback; print(traceback.format_exception(ValueError('a')))",
    "import platform; print(hasattr(platform, 'nothing'), platform.system())",
]


@pytest.mark.parametrize("use", USES)
def test_it_loads_when_used(use):
    plain = run(sys.executable, "-c", f"import numpy, elftools.construct\n{use}")
    assert run(sys.executable, "-c", START + use).stdout == plain.stdout


def output_with_deferred(folder, module, program):
    (folder / "late.py").write_text(module)
    start = f"""import sys; sys.path.append({str(folder)!r})
from larch_relax.cli.deferred import DEFERRED, defer_unused_imports
DEFERRED["late"] = ()
defer_unused_imports()
import late
"""
    return run(sys.executable, "-c", start + program).stdout.split()


def test_a_second_thread_waits_for_the_whole_module(tmp_path):
    module = """import __main__
def early(): return last
for thread in __main__.threads:
    thread.start()
    thread.join(0.1)
last = 1
"""
    program = """from threading import Thread
seen = []
threads = [Thread(target=lambda: seen.append(late.early())), Thread(target=lambda: seen.append(late.last))]
late.last
for thread in threads: thread.join()
print(*seen)
"""
    assert output_with_deferred(tmp_path, module, program) == ["1", "1"]


def test_a_module_that_failed_is_run_again(tmp_path):
    program = """try: late.value
except ImportError: value = 7
print(late.value)
"""
    assert output_with_deferred(tmp_path, "from __main__ import value", program) == ["7"]
