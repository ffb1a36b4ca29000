"""A request behaves as a fresh process does."""

import os
import shutil
import signal
import stat

import pytest

import larch_relax
from tests.resident.sites import START, open_files, state, wait_for
from tests.tools import TRIPLE, need, qemu

DATA = b".data\n.word 1\n"
SCRIPTS = [
    "as a.s -o b.o && ld b.o -o b -M",
    "as -g a.s -o -",
    "cp a.s b.s; as -j2 --out-dir objects a.s b.s",
    "echo nop | as -o b.o",
    "echo 'bad $a0' | as",
    "as --no-such-option; ld --no-such-option; ld",
    "ld --help; as --help; ld --version; as -v < /dev/null",
    "ld missing-é.o $'\\xff.o'",
    "umask 027; ld a.o -o b; umask 0; as a.s -o b.o",
    "mkdir inner; cd inner; ld ../a.o",
    "mkdir inner; cd inner; rmdir ../inner; ld ../a.o 2>&1 | tail -1",
    "echo .space 99999 | as -o b.o; ulimit -S -f 64; ld a.o b.o",
    "ulimit -S -n 20; ld a.o",
    "ld a.o <&- >&- 2>&-",
    "ld a.o -M >&-",
    "ld a.o -M > /dev/full",
    "as <&-",
    "ld <(cat a.o) -Map /dev/fd/300 300> map",
    "{ echo before; ld a.o -Map /dev/stdout; echo after; } > log",
    "ld a.o -Map /dev/fd/5",
    "ld a.o -o a.o",
    "echo '#define A' > b.S; export CPP='sh spy'; (ulimit -S -s 4000 -n 99; MARK=1 as b.S); as b.S",
    "echo '.ascii __TIMESTAMP__' > b.S; touch -d @9 b.S; TZ=UTC0 as b.S -o -; TZ=CST-8 as b.S -o -",
    "echo '.ascii __DATE__; .word __COUNTER__' > b.S; SOURCE_DATE_EPOCH=0 as b.S -o -; as b.S",
    "echo '#include \"h\"' > b.S; for N in 1 2; do echo .word $N > h; touch -d @9 h; as b.S -o $N.o; done",
    "echo 'echo $(env | grep ^MARK) >&2' > spy; touch b.S; export CPP='sh spy'; MARK=1 as b.S; MARK2= as b.S",
    "touch b.S; CPP=./missing as b.S; mkdir bin; ln -s /bin/true bin/mine; CPP=mine PATH=bin:$PATH as b.S",
    "LD_RUN_PATH=/one ld -shared a.o -o b; ld -shared a.o -o c; LD_RUN_PATH=/two ld -shared a.o -o d",
    "ld a.o -o - | cat > b; ld a.o -o - > c; ld a.o -o - >> c; ld a.o -o - >> a.o",
    "echo bl _Z1fv | as -o b.o; ld a.o b.o --no-demangle; ld a.o b.o; ld a.o b.o --no-demangle",
    "for N in b c; do echo a.o -o $N > words; ld @words; done; ld @<(echo a.o); ld @words -o words",
]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder): (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in files
    }


@pytest.mark.parametrize("script", SCRIPTS)
def test_same_as_a_plain_shim(script, site, folder):
    results = []
    for kind in ("plain", "resident"):
        (work := folder / "work").mkdir()
        for name in ("a.s", "a.o"):
            shutil.copy(name, work)
        (work / "spy").write_text('echo "mark=$MARK $(umask) $(ulimit -s) $(ulimit -n) $PWD" >&2')
        before = site.cold_runs()
        results.append(
            (site.run("bash", "-c", f"PATH={site.root / kind}:$PATH; {script}", cwd=work), contents(work))
        )
        assert (site.cold_runs() == before) == (kind == "resident")
        shutil.rmtree(work)
    assert results[0] == results[1]


def test_no_kind_of_job_costs_a_worker(new_site, folder):
    """One that leaves after each request would be right, but slow."""
    (folder / "b.S").write_text("#define A\n.data\n.fill 300000, 1, 1\n")
    new_site.warm_up()
    [worker] = new_site.workers()
    for script in ("as b.S -g -o b.o", "ld a.o b.o --build-id -M", "ld a.o a.o b.o", "ld -r a.o b.o -o -"):
        new_site.run("sh", "-c", f"{new_site.ld.parent}/{script}")
        wait_for(lambda: state(worker) == "Z" or len(open_files(worker)) == 4)
        assert state(worker) != "Z", script


def test_lto_with_the_jobserver(site, folder):
    """Its partitions are assembled by requests of their own, while the link waits."""
    (folder / "main.c").write_text("int one(void); int main(void) { return one() + 2; }\n")
    (folder / "one.c").write_text("__attribute__((noipa)) int one(void) { return 40; }\n")
    (folder / "Makefile").write_text("main: main.o libone.a\n\t+$(CC) $^ -o $@\n")
    compiler = f"{need(f'{TRIPLE}-gcc')} -O2 -flto=jobserver -flto-partition=max -frandom-seed=1"
    assert site.run(*compiler.split(), "-c", "main.c", "one.c")[0] == 0
    assert site.run(need(f"{TRIPLE}-gcc-ar"), "rcs", "libone.a", "one.o")[0] == 0

    def build(shims):
        result = site.run(need("make"), "-sj2", "-W", "main.o", f"CC={compiler} -B{site.root / shims}")
        assert result == (0, b"", b"")
        return (folder / "main").read_bytes()

    expected, before = build("plain"), site.cold_runs()
    assert [build("resident") for _ in range(3)] == [expected] * 3
    assert site.cold_runs() == before
    assert qemu("./main", check=False).returncode == 42


def test_a_compiler_under_make(site, folder):
    compiler = f"{need(f'{TRIPLE}-gcc')} -pipe -B{site.ld.parent}"
    (folder / "main.c").write_text("int one(void), two(void); int main(void) { return one() + two(); }\n")
    (folder / "one.c").write_text("int one(void) { return 40; }\n")
    (folder / "two.c").write_text("int two(void) { return 2; }\n")
    (folder / "Makefile").write_text("main: main.o one.o two.o\n\t+$(CC) $^ -o $@\n")
    assert site.is_served(need("make"), "-j3", f"CC={compiler}")
    assert qemu("./main", check=False).returncode == 42


def test_32_requests_at_once(site, folder):
    """Each is in mid-link before any may finish, and the one that crashes disturbs no other."""
    before = site.cold_runs()
    links = [site.pause_link(f"pipe{number}") for number in range(32)]
    assert len({worker for _, worker, _ in links}) == 32
    os.kill(links[7][1], signal.SIGSEGV)
    wait_for(lambda: os.path.abspath("pipe7") in open_files(links[7][0].pid))
    objects = [larch_relax.assemble(b".data\n.word %d\n" % number) for number in range(32)]
    for (_, _, pipe), data in zip(links, objects, strict=True):
        with pipe:
            pipe.write(data)
    for number, (shim, _, _) in enumerate(links):
        assert (shim.communicate(), shim.returncode) == ((b"", b""), 0)
        assert (folder / f"pipe{number}.out").read_bytes() == larch_relax.link(["a.o", objects[number]]).image
    assert site.cold_runs() == before + 1


@pytest.mark.parametrize("victims", ["worker", "server", "both"])
def test_a_kill_in_mid_link(victims, site, folder):
    shim, worker, pipe = site.pause_link()
    site.kill({"worker": [worker], "server": site.servers(), "both": [*site.servers(), worker]}[victims])
    if victims != "server":
        wait_for(lambda: os.path.abspath("pipe") in open_files(shim.pid))
    with pipe:
        pipe.write(data := larch_relax.assemble(DATA))
    assert (shim.communicate(), shim.returncode) == ((b"", b""), 0)
    assert (folder / "pipe.out").read_bytes() == larch_relax.link(["a.o", data]).image
    wait_for(lambda: state(worker) == "Z")


def test_half_of_a_pipe_is_never_assembled(site):
    os.mkfifo("pipe")
    shim = site.start(site.as_, "pipe")
    worker, pipe = site.reader_of("pipe")
    with pipe:
        pipe.write(b"nop\n" * 50000)
        site.kill([worker])
        assert b"died after using a pipe" in shim.communicate()[1]
    assert shim.returncode == 1 and not os.path.exists("a.out")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1", "KILL"])
def test_a_signal_to_the_shim_ends_the_work(name, site):
    number = signal.Signals[f"SIG{name}"]
    shim, worker, pipe = site.pause_link(start_new_session=True)
    with pipe:
        os.killpg(shim.pid, number)
        assert (shim.communicate(), shim.returncode) == ((b"", b""), -number)
        wait_for(lambda: state(worker) == "Z")
    assert sorted(os.listdir()) == ["a.o", "a.s", "pipe"]
    assert site.is_served()


def test_an_ignored_signal_stays_ignored(site):
    shim, _, pipe = site.pause_link(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    shim.send_signal(signal.SIGHUP)
    with pipe:
        pipe.write(larch_relax.assemble(DATA))
    assert (shim.communicate(), shim.returncode) == ((b"", b""), 0)


def test_ctrl_z_suspends_the_work(site):
    shim, worker, pipe = site.pause_link(process_group=0)
    shim.send_signal(signal.SIGTSTP)
    wait_for(lambda: state(shim.pid) == state(worker) == "T")
    shim.send_signal(signal.SIGCONT)
    with pipe:
        pipe.write(larch_relax.assemble(DATA))
    assert (shim.communicate(), shim.returncode) == ((b"", b""), 0)


def test_an_input_cut_short_in_mid_link(site, folder):
    (folder / "a.o").write_bytes(larch_relax.assemble(START + b".data\n.fill 300000, 1, 1\n"))
    shim, _, pipe = site.pause_link()
    os.truncate("a.o", 0)
    with pipe:
        pipe.write(larch_relax.assemble(DATA))
    assert shim.communicate()[1] == b"a.o: error: the file changed while it was being read\n"
    assert shim.returncode == 1 and site.is_served()


@pytest.mark.parametrize("kind", ["a", "so"])
@pytest.mark.parametrize("padding", [0, 300000, 9000000])
def test_a_library_rewritten_with_the_same_size_and_time(kind, padding, site, folder):
    def library(name):
        member = larch_relax.assemble(b".globl %s\n%s: ret\n.data\n.fill %d, 1, 1\n" % (name, name, padding))
        if kind == "so":
            return larch_relax.link([member], options=["-shared"]).image
        (folder / "member.o").write_bytes(member)
        assert site.run(need(f"{TRIPLE}-ar"), "rcsD", "built.a", "member.o")[0] == 0
        return (folder / "built.a").read_bytes()

    (folder / "a.o").write_bytes(larch_relax.assemble(b".globl _start\n_start: bl old\n"))
    path, old, new = folder / f"libx.{kind}", library(b"old"), library(b"new")
    assert len(old) == len(new)
    path.write_bytes(old)
    os.utime(path, (1e9, 1e9))
    for _ in range(3):
        assert site.is_served(site.ld, "a.o", "-L.", "-lx")
    with open(path, "r+b") as file:
        file.write(new)
    os.utime(path, (1e9, 1e9))
    assert b"undefined symbol `old`" in site.run(site.ld, "a.o", "-L.", "-lx")[2]


def test_kept_libraries_give_the_same_bytes_in_every_kind_of_link(site, folder):
    (folder / "a.c").write_text('#include <stdio.h>\nint main(void) { return fputs("hello", stdout) < 0; }\n')
    compiler = need(f"{TRIPLE}-gcc")
    assert site.run(compiler, "-c", "-fPIC", "a.c")[0] == 0
    kinds = ["-static", "-pie", "-shared", "-static-pie -Wl,--gc-sections", "-static -Wl,--wrap=none,-S"]

    def link(shims, kind):
        assert site.run(compiler, f"-B{site.root / shims}", "a.o", *kind.split()) == (0, b"", b"")
        return (folder / "a.out").read_bytes()

    expected = [link("plain", kind) for kind in kinds]
    before = site.cold_runs()
    assert [link("resident", kind) for kind in kinds * 2] == expected * 2
    assert site.cold_runs() == before
