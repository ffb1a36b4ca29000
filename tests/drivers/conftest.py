import pytest

from tests.drivers.toolchains import CLANG, GCC, Toolchain
from tests.tools import larch, need


@pytest.fixture(scope="session")
def shims(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shims")
    larch("shims", folder)
    return folder


@pytest.fixture
def gnu(tmp_path):
    """GCC with its own assembler and linker."""
    need(GCC[0])
    return Toolchain(GCC, tmp_path)


@pytest.fixture
def gcc(shims, gnu):
    return Toolchain((*GCC, f"-B{shims}"), gnu.folder)


@pytest.fixture
def clang(shims, gnu):
    """Depends on GCC for the C library and the start-up files."""
    return Toolchain((*CLANG, f"--ld-path={shims}/ld"), gnu.folder)


@pytest.fixture(params=["gcc", "clang"])
def cc(request):
    return request.getfixturevalue(request.param)
