"""What compiler drivers pass to `as` and `ld`, and what they expect back."""

import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.drivers.toolchains import SOURCES, execute
from tests.tools import run

HELLO = SOURCES / "hello.c"


def test_driver_runs_our_linker(cc):
    assert "larch-relax" in cc("-Wl,--version").stdout


def test_gcc_runs_our_assembler(gcc, shims):
    assert gcc("-print-prog-name=as").stdout.strip() == str(shims / "as")


@pytest.mark.parametrize("option", ["--version", "-v"])
def test_version_says_gnu_as_build_systems_expect(shims, option):
    assert "GNU" in run(shims / "ld", option).stdout


def test_help_has_what_libtool_looks_for(shims):
    text = run(shims / "ld", "--help").stdout
    assert any(": supported targets:" in line and " elf" in line for line in text.splitlines())
    assert "no-whole-archive" in text


@pytest.mark.parametrize(
    "flags",
    [
        "-g -pipe -pthread -rdynamic -v",
        "-O0 -g3 -gz -fno-plt -fcommon",
        "-Os -s -ffunction-sections -fdata-sections -Wl,--gc-sections",
        "-O3 -mlasx -fstack-protector-strong -Wl,-O1,--sort-common,--as-needed,-zrelro,-z,now,-z,noexecstack",
    ],
)
def test_common_flags(cc, flags):
    assert execute(cc.build("hello", HELLO, *flags.split())).stdout == "hello world\n"


def test_default_flags_build_silently(cc):
    result = cc(HELLO)
    assert result.stdout + result.stderr == ""
    assert execute(cc.folder / "a.out").stdout == "hello world\n"


def test_partial_link(cc):
    cc.build("both.o", "-r", SOURCES / "thrower.cc", SOURCES / "thrower_main.cc")
    execute(cc.program("both.o", "-lstdc++"))


def test_object_of_only_lto_bytecode_is_refused_without_a_plugin(cc):
    cc("-c", "-flto", HELLO)
    message = cc.refusal("-fno-lto", "hello.o")
    assert "hello.o" in message
    assert "LTO" in message


def test_fat_lto_object_links_by_its_machine_code(cc):
    cc.build("hello.o", "-c", "-flto", "-ffat-lto-objects", HELLO)
    assert execute(cc.program("-fno-lto", "hello.o")).stdout == "hello world\n"


@pytest.mark.parametrize("stage", [("-c",), ()], ids=["as", "ld"])
def test_output_to_the_null_device(gcc, stage):
    gcc(HELLO, *stage, "-o", os.devnull)
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
@pytest.mark.parametrize("stage", [("-c",), ()], ids=["as", "ld"])
def test_output_to_a_pipe(gcc, stage):
    expected = gcc.build("file", HELLO, *stage).read_bytes()
    pipe = gcc.folder / "pipe"
    os.mkfifo(pipe)
    # Holding the pipe open ourselves lets the reader finish even if the tool never writes.
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path.read_bytes, pipe)
        with pipe.open("wb"):
            gcc.build("pipe", HELLO, *stage)
    assert pipe.is_fifo()
    assert received.result() == expected


@pytest.mark.parametrize("output", ["-pie", "-static", "-shared", "-r"])
def test_same_bytes_whatever_the_hash_seed_and_folder(gcc, output):
    images = []
    for seed, name in (("1", "here"), ("2", "somewhere else")):
        folder = shutil.copytree(SOURCES, gcc.folder / name)
        arguments = ["-O2", "-g", f"-ffile-prefix-map={folder}=.", "-fPIC", "hello.c", "tls.c", "ifunc.c"]
        replace(gcc, folder=folder)(*arguments, output, env={**os.environ, "PYTHONHASHSEED": seed})
        images.append((folder / "a.out").read_bytes())
    assert images[0] == images[1]
