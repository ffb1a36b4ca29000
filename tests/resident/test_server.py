"""When a server starts and leaves, and whom it serves."""

import os
import shlex
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

import larch_relax
from larch_relax.resident import client, server
from tests.resident.sites import open_files, state, wait_for
from tests.tools import larch


def test_plain_shims_start_nothing(new_site):
    assert not new_site.is_served(new_site.root / "plain/ld", "a.o")
    assert not new_site.runtime.exists()


def test_many_first_calls_start_one_server(new_site):
    shims = [new_site.start(new_site.as_, "a.s", "-o", f"{number}.o") for number in range(8)]
    assert all(shim.communicate() == (b"", b"") and shim.returncode == 0 for shim in shims)
    new_site.warm_up()
    assert len(new_site.servers()) == 1
    assert new_site.runtime.stat().st_mode & 0o777 == 0o700


def test_warming_up_starts_no_thread(site):
    """A server forks, and the threads of NumPy's BLAS would spin for nothing."""
    program = """import os, larch_relax.resident.warmth as warmth
warmth.load_everything()
print(os.listdir("/proc/self/task"))"""
    environment = {name: value for name, value in site.environment.items() if "THREADS" not in name}
    status, tasks, _ = site.run(sys.executable, "-c", program, env=environment)
    assert status == 0 and b"," not in tasks


def test_holds_nothing_of_the_build(new_site, folder):
    """Such as the pipes of make's jobserver, from the call that starts it or from a later one."""
    reader, writer = os.pipe()
    wait_for(lambda: new_site.is_served(new_site.ld, "a.o", pass_fds=[reader, writer]))
    os.close(writer)
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""
    os.close(reader)
    processes = new_site.servers() + new_site.workers()

    def held():
        names = (name for process in processes for name in open_files(process))
        return [name for name in names if name.startswith(("pipe:", str(folder)))]

    # A worker closes the output that it replaced only after it has answered.
    wait_for(lambda: not held())
    assert {os.readlink(f"/proc/{process}/cwd") for process in processes} == {"/"}


@pytest.mark.parametrize(("target", "status"), [("_start", 0), ("nowhere", 1)])
def test_a_worker_lets_go_of_debug_data_that_it_wrote_ahead(target, status, new_site, folder):
    (folder / "debug.o").write_bytes(larch_relax.assemble(f".section .debug_info\n.dword {target}".encode()))
    new_site.warm_up()
    workers, cold_runs = new_site.workers(), new_site.cold_runs()
    assert new_site.run(new_site.ld, "a.o", "debug.o")[0] == status
    assert new_site.cold_runs() == cold_runs
    wait_for(lambda: not any(str(folder) in name for worker in workers for name in open_files(worker)))
    assert new_site.is_served() and set(workers) <= set(new_site.workers())


def test_leaves_when_it_is_quiet_but_not_in_mid_link(new_site):
    assert server.IDLE_SECONDS == 60
    new_site.environment["LARCH_RELAX_IDLE_SECONDS"] = "1"
    new_site.warm_up()
    shim, _, pipe = new_site.pause_link()
    processes = new_site.servers() + new_site.workers()
    new_site.run("sleep", "1.2")
    assert new_site.is_served()
    with pipe:
        pipe.write(larch_relax.assemble(b"nop"))
    assert (shim.communicate(), shim.returncode) == ((b"", b""), 0)
    wait_for(lambda: all(state(process) == "Z" for process in processes))
    assert list(new_site.runtime.iterdir()) == []


def test_a_killed_server_is_replaced(site):
    workers = site.workers()
    site.kill(site.servers())
    assert not site.is_served(site.ld, "a.o")
    site.warm_up()
    wait_for(lambda: all(state(worker) == "Z" for worker in workers))


def test_a_server_that_hangs_is_passed_over(site):
    [process] = site.servers()
    os.kill(process, signal.SIGSTOP)
    try:
        assert not site.is_served(site.ld, "a.o")
    finally:
        os.kill(process, signal.SIGCONT)
    site.warm_up()


def test_a_shim_that_imports_the_client_by_its_full_name_is_served(site, folder):
    shim = folder / "ld"
    shim.write_text(
        f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -IS -c 'import sys; sys.path.append(sys.argv[1])\n"
        'from larch_relax.resident.client import main; main(sys.argv[2:])\' "$@"\n'
    )
    assert site.is_served("sh", shim, Path(larch_relax.__file__).parents[1], "link", "--version")


def test_an_upgrade_takes_effect_at_once(new_site):
    package = shutil.copytree(Path(larch_relax.__file__).parent, new_site.root / "larch_relax")
    new_site.write_shims()
    new_site.warm_up()
    [old] = new_site.servers()
    source = package / "__init__.py"
    source.write_text(source.read_text().replace(larch_relax.__version__, "99.0"))
    assert b"larch-relax 99.0" in new_site.run(new_site.ld, "--version")[1]
    new_site.warm_up()
    assert b"larch-relax 99.0" in new_site.run(new_site.ld, "--version")[1]
    wait_for(lambda: state(old) == "Z")
    source = package / "cli/link.py"
    source.write_text(source.read_text().replace("GNU ld (compatible", "GNU ld (edited"))
    assert b"(edited" in new_site.run(new_site.ld, "--version")[1]
    shutil.rmtree(package / "resident")
    assert not new_site.is_served()


@pytest.mark.parametrize("path", ["a folder/with 'quotes'", "long" * 40])
def test_python_at_an_awkward_path(path, new_site, folder):
    (folder / path).parent.mkdir(exist_ok=True)
    (folder / path).symlink_to(sys.prefix)
    python = folder / path / os.path.relpath(sys.executable, sys.prefix)
    assert new_site.run(python, "-m", "larch_relax", "shims", "--resident", new_site.ld.parent)[0] == 0
    new_site.warm_up()
    larch("shims", new_site.ld.parent)


@pytest.mark.parametrize("fault", ["open to others", "a link", "another's"])
def test_needs_a_private_folder(fault, new_site, folder):
    if fault == "a link":
        (folder / "elsewhere").mkdir(0o700)
        new_site.runtime.symlink_to(folder / "elsewhere")
    elif fault == "open to others":
        new_site.runtime.mkdir()
        new_site.runtime.chmod(0o777)
    elif os.geteuid() == 0:
        new_site.runtime.mkdir(0o700)
        os.chown(new_site.runtime, 12345, 12345)
    else:
        pytest.skip("only root can give a folder away")
    assert not new_site.is_served()
    assert list(new_site.runtime.iterdir()) == []


@pytest.mark.parametrize(
    "prefix",
    [
        "chrt --batch 0",
        "ulimit -t 100;",
        "ulimit -v 8000000;",
        "ulimit -n 100;",
        "PYTHONUTF8=1",
        "LD_PRELOAD=libm.so.6",
    ],
)
def test_what_a_worker_cannot_take_over(prefix, new_site):
    new_site.warm_up()
    assert not new_site.is_served("bash", "-c", f"{prefix} {new_site.ld} a.o")


@pytest.mark.parametrize("entry", ["", "chroot jail"], ids=["namespace", "chroot"])
def test_another_view_of_the_file_system(entry, new_site, folder):
    """Both views share the runtime folder, but see different files under one name."""
    if new_site.run("sh", "-c", "unshare -rm mount --bind . .")[0]:
        pytest.skip("this user cannot make a mount namespace")
    (folder / "jail").mkdir()
    (folder / "other.o").write_bytes(other := larch_relax.assemble(b".globl _start\n_start: ret\n"))
    root = "jail" if entry else ""
    script = f"""set -e
        {new_site.ld} a.o
        until [ -S {new_site.runtime}/???????????????? ]; do sleep 0.05; done
        mount --rbind / jail
        {"" if entry else "unshare -m"} sh -c 'mount --bind other.o {root}{folder}/a.o
            {entry} {new_site.ld} {folder}/a.o -o {folder}/out'
    """
    assert new_site.run("unshare", "-rm", "sh", "-c", script)[0] == 0
    assert (folder / "out").read_bytes() == larch_relax.link([other]).image


def test_a_build_without_a_network_gets_a_server_of_its_own(new_site, folder):
    if new_site.run("unshare", "-rn", "true")[0]:
        pytest.skip("this user cannot make a network namespace")
    (folder / "b.S").touch()
    (folder / "spy").write_text("readlink /proc/self/ns/net > used")
    script = f"""set -e
        {new_site.ld} a.o
        until [ -S {new_site.runtime}/???????????????? ]; do sleep 0.05; done
        unshare -n sh -c 'CPP="sh spy" {new_site.as_} b.S; readlink /proc/self/ns/net > own'
    """
    assert new_site.run("unshare", "-r", "sh", "-c", script)[0] == 0
    assert (folder / "used").read_text() == (folder / "own").read_text()


def test_another_group_is_not_served(new_site):
    if os.geteuid() != 0:
        pytest.skip("only root can take any group")
    new_site.warm_up()
    assert not new_site.is_served(new_site.ld, "a.o", group=12345)
    wait_for(lambda: new_site.is_served(new_site.ld, "a.o", group=12345))
    assert os.stat("a.out").st_gid == 12345
    assert new_site.is_served(new_site.ld, "a.o")
    assert os.stat("a.out").st_gid == os.getegid()


def test_a_worker_checks_the_context_itself(site):
    [path] = (path for path in site.runtime.iterdir() if path.is_socket())
    with socket.socket(socket.AF_UNIX) as connection:
        runtime = os.open(site.runtime, os.O_PATH)
        assert client._greet(connection, f"/proc/self/fd/{runtime}/{path.name}")
        os.close(runtime)
        client._send_request(connection, b"another context", ["link", "a.o"], [])
        assert client._receive_all(connection) == b""
    assert not os.path.exists("a.out")


def test_idle_workers_stay_under_the_memory_cap(new_site):
    new_site.environment["LARCH_RELAX_IDLE_MEGABYTES"] = "100"
    new_site.warm_up()
    links = [new_site.pause_link(f"pipe{number}") for number in range(8)]
    for shim, _, pipe in links:
        with pipe:
            pipe.write(larch_relax.assemble(b"nop"))
        assert shim.communicate() == (b"", b"")
    wait_for(lambda: len(new_site.workers()) < 5)
    assert new_site.is_served()
