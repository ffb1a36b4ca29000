"""Listens, and gives each connection to an idle worker, or to a new one. It runs no request itself."""

import gc
import os
import resource
import selectors
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

from larch_relax.resident import client
from larch_relax.resident.installation import Installation

IDLE_SECONDS = float(os.environ.get("LARCH_RELAX_IDLE_SECONDS", "60"))
MAX_IDLE_BYTES = int(os.environ.get("LARCH_RELAX_IDLE_MEGABYTES", "1024")) << 20
"""The private memory of all idle workers together."""


@dataclass(eq=False)
class Worker:
    process: int
    control: socket.socket
    size: int = 0


class Server:
    def __init__(self, listener: socket.socket, installation: Installation, context: bytes) -> None:
        self.listener = listener
        self.installation = installation
        self.context = context
        self.idle: list[Worker] = []
        """The most recently used is last, and is used first: its memory is the warmest."""
        self.busy: set[Worker] = set()
        self.events = selectors.PollSelector()
        self.events.register(listener, selectors.EVENT_READ)

    def serve(self) -> None:
        """Until it is quiet, or the installation changes."""
        self.idle.append(self._fork(is_spare=True))
        last_active = time.monotonic()
        while self.busy or time.monotonic() < last_active + IDLE_SECONDS:
            ready = self.events.select(None if self.busy else last_active + IDLE_SECONDS - time.monotonic())
            for key, _ in ready:
                last_active = time.monotonic()
                if key.data in self.busy or key.data in self.idle:
                    self._hear_from(key.data)
            if any(key.data is None for key, _ in ready):
                if self.installation.has_changed():
                    return
                with suppress(OSError), self.listener.accept()[0] as connection:
                    if client.peer(connection)[1] == os.geteuid():
                        self._dispatch(connection)

    def _dispatch(self, connection: socket.socket) -> None:
        worker = self.idle.pop() if self.idle else self._fork(is_spare=False)
        self.busy.add(worker)
        socket.send_fds(worker.control, [b"."], [connection.fileno()])

    def _hear_from(self, worker: Worker) -> None:
        """A worker says how large it is when it becomes idle."""
        report = b""
        with suppress(ConnectionError):
            report = worker.control.recv(32)
        self.busy.discard(worker)
        if not report:
            self._dismiss(worker)
            return
        worker.size = int(report)
        self.idle.append(worker)
        while sum(each.size for each in self.idle) > MAX_IDLE_BYTES:
            self._dismiss(worker if worker.size > MAX_IDLE_BYTES else self.idle[0])

    def _dismiss(self, worker: Worker) -> None:
        """With whatever processes it has started."""
        if worker in self.idle:
            self.idle.remove(worker)
        self.events.unregister(worker.control)
        worker.control.close()
        with suppress(ProcessLookupError):
            os.killpg(worker.process, signal.SIGKILL)
        os.waitpid(worker.process, 0)

    def _fork(self, *, is_spare: bool) -> Worker:
        from larch_relax.resident.worker import work

        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            if (process := os.fork()) == 0:
                try:
                    os.setpgid(0, 0)
                    work(theirs.detach(), self.context, is_spare=is_spare)
                finally:
                    os._exit(0)
        worker = Worker(process, ours)
        self.events.register(ours, selectors.EVENT_READ, worker)
        return worker


def _forget_first_client() -> None:
    """Signal settings and soft limits came down from the shim that started this process."""
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
        signal.signal(number, signal.SIG_DFL)
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE):
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)


def main(name: str) -> None:
    path = f"/proc/self/fd/{client.FOLDER_DESCRIPTOR}/{name}"
    context, installation = client.context(), Installation()
    _forget_first_client()
    from larch_relax.resident.warmth import load_everything

    load_everything()
    installation.add_libraries()
    gc.collect()
    gc.freeze()
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    listener.bind(path)
    try:
        listener.listen(socket.SOMAXCONN)
        Server(listener, installation, context).serve()
    finally:
        # The lock goes before the listener, so that a client who is turned away can start the next server.
        # Busy workers finish their requests first.
        for leftover in (path, f"{path}.lock"):
            with suppress(OSError):
                os.unlink(leftover)
        os.close(client.LOCK_DESCRIPTOR)
        os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
