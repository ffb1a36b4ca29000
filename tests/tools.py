"""Running larch-relax and its peers from tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "fixtures"
TRIPLE = "loongarch64-linux-gnu"
SYSROOT = f"/usr/{TRIPLE}"
LARCH_RELAX = [sys.executable, "-m", "larch_relax"]


def need(tool):
    """Skips the test where an outside tool is missing, but never in CI."""
    if shutil.which(tool) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")
    return tool


def run(program, *arguments, check=True, text=True, timeout=120, **options):
    command = [need(str(program)), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=text, timeout=timeout, **options)
    if check:
        assert result.returncode == 0, f"{' '.join(command)} gave {result.returncode}\n{result.stderr}"
    return result


def larch(*arguments, **options):
    return run(*LARCH_RELAX, *arguments, **options)


def qemu(program, *arguments, **options):
    return run("qemu-loongarch64", "-L", SYSROOT, program, *arguments, **options)
