"""Pooling memory only saves time, so no command may fail for it."""

import sys

import pytest

import larch_relax
from tests.tools import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the pool")

LITTLE_ROOM = """import numpy, resource
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20),) * 2)
"""
NO_CTYPES = "import sys; sys.modules['_ctypes'] = None\n"


@pytest.mark.parametrize("setting", [LITTLE_ROOM, NO_CTYPES], ids=["little room", "no ctypes"])
@pytest.mark.parametrize("command", ["link", "dump"])
def test_a_command_does_without_the_pool(tmp_path, setting, command):
    (tmp_path / "a.o").write_bytes(larch_relax.assemble(b".globl _start\n_start: nop\n"))
    program = f"{setting}from larch_relax.__main__ import run; run()"
    assert run(sys.executable, "-c", program, command, "a.o", cwd=tmp_path).stderr == ""
