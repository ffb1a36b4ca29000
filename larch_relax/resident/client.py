"""What a resident shim runs, under `python -I -S`. Whatever goes wrong, it does the work itself.

Its start-up is most of the cost of a small request, so it imports only the C modules behind `os`, `signal`
and `socket`, and nothing of ours. Shims import it as `client`, or as `larch_relax.resident.client`.

The exchange: a worker sends its process number. The client sends the request, with its descriptors.
The worker may send STREAM_USED, and ends with FINISHED and the exit status.
"""

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import signal
    import socket
    from typing import NoReturn
else:
    import _signal as signal
    import _socket as socket
    import posix as os

STREAM_USED = b"S"
FINISHED = b"F"
MAX_DESCRIPTORS = 250
"""So many fit one message."""
CONTROL_DESCRIPTOR, CONNECTION_DESCRIPTOR = 900, 901
"""A worker's own, which a request cannot have."""
FOLDER_DESCRIPTOR, LOCK_DESCRIPTOR = 3, 4
"""What a new server is given."""

_PATIENCE_SECONDS = 3
_INHERITED_STATUS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp", b"Cpus_", b"Mems_")
_READ_AT_START = (b"PYTHON", b"HOME", b"LD_LIBRARY_PATH", b"LARCH_RELAX_")
_LOCALE = (b"LC_", b"LANG", b"LOCPATH")
_NAMESPACES = ("mnt", "user", "pid", "net", "ipc", "uts", "time")
"""A request may start a preprocessor or a compiler, which must stay in the build's sandbox."""
_ENDING_SIGNALS = ("INT", "TERM", "HUP", "QUIT", "ALRM", "USR1", "USR2")
_LIMITS_OF_A_LIFETIME = (b"Max cpu time", b"Max data size", b"Max address space")


class Unsuitable(Exception):
    """No other process can stand in for this one."""


def main(arguments: list[str]) -> "NoReturn":
    try:  # noqa: SIM105 - contextlib is slow to import
        _delegate(arguments)
    except (OSError, Unsuitable):
        pass
    os.execv(sys.executable, [sys.executable, "-P", "-m", "larch_relax", *arguments])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def context() -> bytes:
    """All that a worker cannot take over from a request. Each context has a server of its own."""
    status = _read("/proc/self/status")
    if b"\nTracerPid:\t0\n" not in status or any(_environment((b"LD_PRELOAD", b"LD_AUDIT")).values()):
        raise Unsuitable("another program watches or redirects what this one opens")
    hard_limits = []
    for line in _read("/proc/self/limits").splitlines()[1:]:
        soft, hard = line[26:].split()[:2]
        if line.startswith(_LIMITS_OF_A_LIFETIME) and soft != b"unlimited":
            raise Unsuitable("earlier requests would count against the limit")
        if line.startswith(b"Max open files") and int(hard) <= CONNECTION_DESCRIPTOR:
            raise Unsuitable("a worker has no room for its own descriptors")
        hard_limits.append(hard)
    # A chroot into a bind mount of / has the same root folder, but on another mount.
    root = os.open("/", os.O_PATH)
    mount = _read(f"/proc/self/fdinfo/{root}").partition(b"mnt_id:")[2].split()[:1]
    os.close(root)
    try:
        security_label = _read("/proc/self/attr/current")
    except OSError:
        security_label = b""
    parts = (
        (sys.executable, sys.version, __file__, sys.getfilesystemencoding()),
        sorted(_environment(_READ_AT_START).items()),
        [line for line in status.splitlines() if line.startswith(_INHERITED_STATUS)],
        [os.readlink(f"/proc/self/ns/{kind}") for kind in os.listdir("/proc/self/ns") if kind in _NAMESPACES],
        (mount, os.stat("/")[1:3], security_label, _read("/proc/self/cgroup"), hard_limits),
        (os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)),
    )
    return ascii(parts).encode()


def _environment(prefixes: tuple[bytes, ...] = (b"",)) -> dict[bytes, bytes]:
    everything: dict[bytes, bytes] = vars(os)["environ"]  # Unlike that of `os`, it holds bytes.
    return {name: value for name, value in everything.items() if name.startswith(prefixes)}


def socket_name(context: bytes) -> str:
    """A clash does no harm, since the worker compares the whole context."""
    return f"{int.from_bytes(context) % (2**64 - 59):016x}"


def _delegate(arguments: list[str]) -> None:
    """Returns only if the work is still to be done."""
    descriptors = _inherited_descriptors()
    if len(descriptors) > MAX_DESCRIPTORS or {CONTROL_DESCRIPTOR, CONNECTION_DESCRIPTOR} & {*descriptors}:
        raise Unsuitable("a worker cannot take these descriptors")
    if any("/dev/tty" in word for word in arguments):
        raise Unsuitable("a worker has no terminal of its own")
    own_context = context()
    folder, name = _private_folder(), socket_name(own_context)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        worker = _greet(connection, f"/proc/self/fd/{folder}/{name}")
        if not worker:
            _start_server(folder, name)
            return
        _forward_signals(worker, connection)
        _send_request(connection, own_context, arguments, descriptors)
        _await_status(connection)
    finally:
        connection.close()


def _inherited_descriptors() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):
        try:
            if os.get_inheritable(number):
                found.append(number)
        except OSError:
            continue
    return found


def _private_folder() -> int:
    user = os.geteuid()
    for parent in (_environment((b"XDG_",)).get(b"XDG_RUNTIME_DIR", b""), b"/tmp"):
        if not parent.startswith(b"/"):
            continue
        path = b"%s/larch-relax-%d" % (parent, user)
        try:
            if not os.access(path, os.F_OK):
                os.mkdir(path, 0o700)
        except FileExistsError:
            pass
        except OSError:
            continue
        folder = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        status = os.fstat(folder)
        if status.st_uid == user and not status.st_mode & 0o077:
            return folder
        break
    raise Unsuitable("there is no private folder")


def peer(connection: "socket.socket") -> tuple[int, int]:
    """The process and the user at the other end, by the kernel's word."""
    credentials = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")
    return credentials[0], credentials[1]


def _greet(connection: "socket.socket", path: str) -> int:
    """Gives the worker's process, or 0. Nothing is sent yet, so a server that hangs holds no pipe open."""
    connection.settimeout(_PATIENCE_SECONDS)
    try:
        connection.connect(path)
        worker = int.from_bytes(connection.recv(4))
    except OSError:
        return 0
    connection.settimeout(None)
    # From inside a sandbox such as Landlock's, looking at a process outside it fails.
    if worker and (
        peer(connection)[1] != os.geteuid() or os.stat(f"/proc/{worker}/root")[1:3] != os.stat("/")[1:3]
    ):
        raise Unsuitable("the server is someone else's")
    return worker


def _send_request(
    connection: "socket.socket", context: bytes, arguments: list[str], descriptors: list[int]
) -> None:
    os.umask(umask := os.umask(0))
    words = [word.encode(sys.getfilesystemencoding(), "surrogateescape") for word in arguments]
    request = marshal.dumps((context, words, _environment(), umask, descriptors))
    # The other end of the lifeline stays open for as long as this process waits.
    folder, lifeline = os.open(".", os.O_PATH), os.pipe()[0]
    rights = b"".join(number.to_bytes(4, sys.byteorder) for number in (folder, lifeline, *descriptors))
    connection.sendmsg([len(request).to_bytes(4)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
    connection.sendall(request)


def _receive_all(connection: "socket.socket") -> bytes:
    """Up to the exit status, or to the death of the worker."""
    reply = b""
    try:
        while reply.removeprefix(STREAM_USED)[1:] == b"" and (piece := connection.recv(3)):
            reply += piece
    except ConnectionError:
        pass
    return reply


def _await_status(connection: "socket.socket") -> None:
    reply = _receive_all(connection)
    if reply.removeprefix(STREAM_USED).startswith(FINISHED):
        os._exit(reply[-1])
    if reply:
        try:
            os.write(2, b"larch-relax: error: the resident worker died after using a pipe; run this again\n")
        finally:
            os._exit(1)


def _forward_signals(worker: int, connection: "socket.socket") -> None:
    """The worker ends first, so that no output appears after make has cleaned up."""

    def tell_worker(number: int) -> None:
        try:
            os.killpg(worker, number)
        except ProcessLookupError:
            return

    def obey(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def end(number: int, frame: object) -> None:
        try:
            tell_worker(signal.SIGTERM)
            tell_worker(signal.SIGCONT)
            _receive_all(connection)
        finally:
            obey(number)

    def suspend(number: int, frame: object) -> None:
        tell_worker(signal.SIGSTOP)
        obey(number)
        signal.signal(number, suspend)
        tell_worker(signal.SIGCONT)

    for number in (getattr(signal, f"SIG{name}") for name in (*_ENDING_SIGNALS, "TSTP")):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, suspend if number == signal.SIGTSTP else end)


def _start_server(folder: int, name: str) -> None:
    """Fails if another holds the lock. The server is no child of the build, and has none of its pipes."""
    import fcntl

    lock = os.open(f"{name}.lock", os.O_CREAT | os.O_RDONLY, 0o600, dir_fd=folder)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            null = os.open("/dev/null", os.O_RDWR)
            kept = [
                fcntl.fcntl(each, fcntl.F_DUPFD, LOCK_DESCRIPTOR + 1)
                for each in (null, null, null, folder, lock)
            ]
            for number, each in enumerate(kept):
                os.dup2(each, number)
            os.closerange(len(kept), 1 + max(map(int, os.listdir("/proc/self/fd"))))
            os.chdir("/")
            command = [sys.executable, "-P", "-m", "larch_relax.resident.server", name]
            os.execve(sys.executable, command, _environment(_READ_AT_START + _LOCALE))
    finally:
        os._exit(0)
