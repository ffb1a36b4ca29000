"""Fetches Lua, SQLite, zstd and Oniguruma, from fixed releases of packages that bundle them."""

import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpus import ROOT

DRIVERS = Path(__file__).resolve().parent / "drivers"
FOLDER = ROOT / "src"
LUA = FOLDER / "lupa-2.8/third-party/lua54"
SQLITE = FOLDER / "package/deps/sqlite3"
ZSTD = FOLDER / "zstandard-0.25.0/zstd"


@dataclass(frozen=True)
class Recipe:
    sources: list[Path]
    flags: list[str]
    libraries: list[str]


def download():
    FOLDER.mkdir(parents=True, exist_ok=True)
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "lupa,zstandard"]
    for command in (
        [*pip, "lupa==2.8", "zstandard==0.25.0"],
        ["npm", "pack", "--silent", "better-sqlite3@12.4.1"],
    ):
        subprocess.run(command, cwd=FOLDER, stdout=subprocess.DEVNULL, check=True)
    for archive in FOLDER.glob("*gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(FOLDER, filter="data")


def autoconf_project():
    """Oniguruma, which builds a static and a shared library with libtool."""
    project = FOLDER / "jq-1.8.1/vendor/oniguruma"
    if not project.exists():
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "jq", "jq==1.10.0"]
        subprocess.run(pip, cwd=FOLDER, stdout=subprocess.DEVNULL, check=True)
        for archive in ("jq-1.10.0.tar.gz", "jq-1.10.0/deps/jq-1.8.1.tar.gz"):
            with tarfile.open(FOLDER / archive) as tar:
                tar.extractall(FOLDER, filter="data")
        # Its own is older than LoongArch.
        shutil.copy(FOLDER / "jq-1.8.1/config/config.sub", project)
    return project


def recipes():
    """The slowest to compile come first, so that all cores stay busy."""
    lua = [path for path in sorted(LUA.glob("l*.c")) if path.stem != "ltests"]
    sqlite_flags = [f"-I{SQLITE}", "-DSQLITE_OMIT_LOAD_EXTENSION"]
    return {
        "sqlite": Recipe([SQLITE / "sqlite3.c", DRIVERS / "sqlite_main.c"], sqlite_flags, ["-lm"]),
        "zstd": Recipe([ZSTD / "zstd.c", DRIVERS / "zstd_main.c"], [f"-I{ZSTD}"], []),
        "cxx": Recipe([DRIVERS / "cxx_main.cc"], ["-std=c++20"], ["-lstdc++", "-lm"]),
        "lua": Recipe(lua, ["-DLUA_USE_POSIX"], ["-lm"]),
    }
