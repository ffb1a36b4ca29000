"""Giving back the pages of an input loses none of its bytes."""

import ctypes
import mmap
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from larch_relax.linker.input.pages import release_pages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked to take pages back")

CONTENTS = random.Random(0).randbytes(1 << 20)


@pytest.fixture
def mapped(tmp_path):
    (tmp_path / "input").write_bytes(CONTENTS)
    with open(tmp_path / "input", "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def address(mapping):
    return np.frombuffer(mapping, np.uint8).ctypes.data


def resident_bytes(mapping):
    pattern = rf"^0*{address(mapping):x}-.*?^Rss: +(\d+) kB"
    return 1024 * int(re.search(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)[1])


@pytest.mark.parametrize(("start", "end"), [(0, 1 << 20), (1, 1 << 20), (70_001, 900_001)])
def test_only_the_pages_within_the_view_go_and_they_come_back(mapped, start, end):
    assert mapped[:] == CONTENTS
    release_pages(memoryview(mapped)[start:end])
    pages = end // mmap.PAGESIZE - -(-start // mmap.PAGESIZE)
    assert resident_bytes(mapped) == len(CONTENTS) - pages * mmap.PAGESIZE
    assert mapped[:] == CONTENTS


def test_a_private_copy_is_left_alone():
    copy = mmap.mmap(-1, len(CONTENTS), access=mmap.ACCESS_COPY)
    copy[:] = CONTENTS
    for view in (memoryview(copy), memoryview(copy).toreadonly(), memoryview(CONTENTS)):
        release_pages(view)
        assert view == CONTENTS


def test_a_locked_page_is_no_error(mapped):
    assert ctypes.CDLL(None).mlock(ctypes.c_void_p(address(mapped)), ctypes.c_size_t(1)) == 0
    release_pages(memoryview(mapped))
    assert mapped[:] == CONTENTS
