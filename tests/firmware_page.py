"""The files and commands that docs/firmware.md shows."""

import re

from tests.tools import ROOT

TEXT = (ROOT / "docs/firmware.md").read_text("utf-8")
FILES = dict(
    re.findall(
        r"^`([\w./]+)`[^\n]*:\n\n```\w+\n(.*?)```", TEXT.partition("## Build")[0], re.DOTALL | re.MULTILINE
    )
)
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).splitlines()
[LISTING] = re.findall(r"```text\n(.*?)```", TEXT, re.DOTALL)
