"""The examples in the README and the manual give what the pages show, and their links lead somewhere."""

import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

import larch_relax
from larch_relax.cli.main import main
from tests.tools import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)


def run_commands(page):
    for transcript in blocks(page, "console"):
        for step in transcript.split("$ larch-relax ")[1:]:
            command, _, shown = step.partition("\n")
            assert CliRunner().invoke(main, shlex.split(command), catch_exceptions=False).output == shown


@pages_with("console")
def test_commands_print_what_is_shown(page):
    run_commands(page)


@pages_with("python")
def test_programs_run_without_raising(page):
    run_commands(page)
    for program in blocks(page, "python"):
        exec(program, {})


@pages_with("ld")
def test_scripts_link(page, tmp_path):
    for text in blocks(page, "ld"):
        (tmp_path / "script.ld").write_text(text)
        assert (
            larch_relax.link([larch_relax.assemble("fixtures/demo.s")], options=["-T", "script.ld"]).warnings
            == []
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
