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
    "from numpy.linalg._linalg import norm; print(norm([3, 4]))",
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
