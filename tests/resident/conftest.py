import pytest

import larch_relax
from tests.resident.sites import START, Site


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.s").write_bytes(START)
    (tmp_path / "a.o").write_bytes(larch_relax.assemble(START))
    return tmp_path


@pytest.fixture
def new_site(tmp_path_factory):
    """No server has started yet."""
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.warm_up()
    return shared_site
