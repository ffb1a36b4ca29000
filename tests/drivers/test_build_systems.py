"""A project with a static library, a shared library and a C++ program, set up as docs/drop-in.md shows."""

import os
import shlex
import shutil

import pytest

from tests.drivers.toolchains import execute
from tests.tools import FIXTURES, TRIPLE, need, run

PROJECT = FIXTURES / "projects/greeter"
GREETING = "the diagonal is 5\n"


@pytest.fixture
def compilers(cc):
    """The commands for C and for C++."""
    name, *options = cc.driver
    return [need(name), *options], [need(name.replace("gcc", "g++").replace("clang", "clang++")), *options]


def variables(compilers, *launcher):
    return {
        name: shlex.join([*launcher, *words]) for name, words in zip(("CC", "CXX"), compilers, strict=True)
    }


def test_cmake(compilers, tmp_path):
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=loongarch64"]
    environment = os.environ | variables(compilers)
    run("cmake", "-S", PROJECT, "-B", tmp_path, *cross, "-DCMAKE_BUILD_TYPE=RelWithDebInfo", env=environment)
    run("cmake", "--build", tmp_path)
    assert execute(tmp_path / "greeter").stdout == GREETING


def test_meson(compilers, tmp_path):
    need("ninja")
    # Meson probes with -Werror=unused-command-line-argument, which --ld-path trips when only compiling.
    for_linking = [word for word in compilers[0] if word.startswith("--ld-path")]
    c, cpp = ([word for word in words if word not in for_linking] for words in compilers)
    (tmp_path / "cross.ini").write_text(f"""
[binaries]
c = {c}
cpp = {cpp}
ar = '{TRIPLE}-ar'

[built-in options]
c_link_args = {for_linking}
cpp_link_args = {for_linking}

[host_machine]
system = 'linux'
cpu_family = 'loongarch64'
cpu = 'loongarch64'
endian = 'little'
""")
    run("meson", "setup", "--cross-file", tmp_path / "cross.ini", tmp_path / "build", PROJECT)
    run("meson", "compile", "-C", tmp_path / "build")
    assert execute(tmp_path / "build/greeter").stdout == GREETING


def test_make_with_ccache(compilers, tmp_path):
    environment = os.environ | variables(compilers, need("ccache")) | {"CCACHE_DIR": str(tmp_path / "cache")}
    first, second = (shutil.copytree(PROJECT, tmp_path / name) for name in ("first", "second"))
    for folder in (first, second):
        run("make", "-C", folder, env=environment)
    assert execute(second / "greeter").stdout == GREETING
    assert (first / "greeter").read_bytes() == (second / "greeter").read_bytes()
    counts = dict(
        line.split("\t") for line in run("ccache", "--print-stats", env=environment).stdout.splitlines()
    )
    assert int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"]) == 3
