"""The examples on the pages of dump, check and settle give what the pages show."""

import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from larch_relax.cli.main import main
from tests.inspect.programs import SAMPLES
from tests.tools import ROOT


@pytest.mark.parametrize("page", ["dump", "check", "settle"])
def test_examples(tmp_path, monkeypatch, capsys, page):
    shutil.copytree(SAMPLES, tmp_path / "fixtures/inspect")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / f"docs/{page}.md").read_text()
    for session in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for step in session.split("$ larch-relax ")[1:]:
            command, _, shown = step.partition("\n")
            assert CliRunner().invoke(main, shlex.split(command), catch_exceptions=False).output == shown
    (program,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(program, {})
    assert capsys.readouterr().out
