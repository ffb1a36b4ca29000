"""A newcomer with only Python can follow docs/firmware.md, and the result boots."""

import shlex
import sys
from pathlib import Path

from tests import firmware_page as page
from tests.tools import run


def test_the_page_needs_no_other_tool_and_its_program_boots(tmp_path):
    for name, text in page.FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    *build, boot = page.COMMANDS
    for line in build:
        command, _, redirected = line.partition(" > ")
        program, *arguments = shlex.split(command)
        result = run(Path(sys.executable).with_name(program), *arguments, cwd=tmp_path, env={"PATH": ""})
        assert result.stderr == ""
        if redirected:
            (tmp_path / redirected).write_text(result.stdout)
    assert page.LISTING in (tmp_path / "program.lst").read_text()

    # The images for hardware hold the words that are booted.
    for memory in ("inst_ram", "data_ram"):
        data = (tmp_path / f"{memory}.bin").read_bytes()
        words = [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4)]
        coe, mif = ((tmp_path / f"{memory}.{suffix}").read_text().split() for suffix in ("coe", "mif"))
        assert [int(word[:-1], 16) for word in coe[2:]] == [int(word, 2) for word in mif] == words
    assert run(*shlex.split(boot), cwd=tmp_path, input="", timeout=30).stdout == "Hello, LA32R!\n"
