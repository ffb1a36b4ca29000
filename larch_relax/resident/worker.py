"""Runs requests one after another, each as if it were the client's own process."""

import fcntl
import gc
import marshal
import os
import resource
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, filterfalse
from typing import NoReturn

from larch_relax.cli.process import run_command
from larch_relax.resident import client
from larch_relax.resident.warmth import rehearse
from larch_relax.tuples import NamedTuple

_REQUESTS_PER_FULL_COLLECTION = 32
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class Request(NamedTuple):
    context: bytes
    arguments: list[bytes]
    environment: dict[bytes, bytes]
    umask: int
    numbers: list[int]
    """Of the client's descriptors."""


def work(control_descriptor: int, context: bytes, *, is_spare: bool) -> None:
    """Returns when the server has gone, or if a request leaves anything behind that the next could notice."""
    for number in _open_descriptors():
        if number > 2 and number != control_descriptor:
            with suppress(OSError):
                os.close(number)
    control = socket.socket(fileno=_move(control_descriptor, client.CONTROL_DESCRIPTOR))
    if is_spare:
        rehearse()
    own_descriptors = _open_descriptors()
    for served in count(1):
        if not (received := socket.recv_fds(control, 1, 1)[1]):
            return
        with socket.socket(fileno=_move(received[0], client.CONNECTION_DESCRIPTOR)) as connection:
            _serve(connection, context)
            # The collector is off, so all that the request made is young. The kept libraries are not.
            gc.collect(0 if served % _REQUESTS_PER_FULL_COLLECTION else 2)
            # For as long as the client lives, it may send a signal that is meant for its request.
            connection.recv(1)
        if _open_descriptors() != own_descriptors or threading.active_count() > 1:
            return
        control.send(b"%d" % _private_bytes())


def _open_descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd")]


def _move(descriptor: int, number: int, *, inheritable: bool = False) -> int:
    if descriptor != number:
        os.dup2(descriptor, number, inheritable)
        os.close(descriptor)
    return number


def _private_bytes() -> int:
    with open("/proc/self/statm", "rb") as file:
        resident, from_files = map(int, file.read().split()[1:3])
    return (resident - from_files) * resource.getpagesize()


def _serve(connection: socket.socket, context: bytes) -> None:
    """Any exception ends this worker without a status, and so the client does the work again itself."""
    connection.sendall(os.getpid().to_bytes(4))
    size, received, _, _ = socket.recv_fds(connection, 4, client.MAX_DESCRIPTORS + 2)
    request = Request(*marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL)))
    if request.context != context:
        raise client.Unsuitable
    taken = {0, 1, 2, *received, *request.numbers}
    folder, lifeline, *descriptors = map(_move, received, filterfalse(taken.__contains__, count()))
    has_used_stream = False
    replaced: list[int] = []

    def close_later(descriptor: int) -> None:
        while replaced:
            os.close(replaced.pop())
        replaced.append(descriptor)

    def before_stream_use() -> None:
        nonlocal has_used_stream
        if not has_used_stream:
            has_used_stream = True
            connection.sendall(client.STREAM_USED)

    def finish(status: int) -> None:
        connection.sendall(client.FINISHED + bytes([status]))

    def exit_now(status: int) -> NoReturn:
        try:
            finish(status)
        finally:
            os._exit(status)

    with (
        _tied_to(lifeline),
        _standing_in(request, folder, descriptors),
        _limits_of(client.peer(connection)[0]),
    ):
        try:
            status = run_command(
                list(map(os.fsdecode, request.arguments)), exit_now, before_stream_use, close_later
            )
        except Exception as failure:
            if not has_used_stream:
                raise
            sys.excepthook(type(failure), failure, failure.__traceback__)
            exit_now(1)
    finish(status)
    while replaced:
        os.close(replaced.pop())


@contextmanager
def _tied_to(lifeline: int) -> Iterator[None]:
    """The kernel kills this worker, and what it has started, the moment that the client's end is closed."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        raise ConnectionError
    yield
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
    os.close(lifeline)


@contextmanager
def _standing_in(request: Request, folder: int, descriptors: list[int]) -> Iterator[None]:
    """Afterwards nothing of the client's is held, so that its pipes end when it does."""
    os.closerange(0, 3)
    for number, descriptor in zip(request.numbers, descriptors, strict=True):
        _move(descriptor, number, inheritable=True)
    os.fchdir(folder)
    os.close(folder)
    os.umask(request.umask)
    for name in os.environb.keys() - request.environment.keys():
        del os.environb[name]
    os.environb.update(request.environment.items() - os.environb.items())
    time.tzset()  # The C library would keep the zone of the first request, for __TIME__.
    yield
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        stream.close()
    for number in {0, 1, 2, *request.numbers}:
        os.close(number)
    for _ in range(3):
        os.open(os.devnull, os.O_RDWR)
    os.chdir("/")


@contextmanager
def _limits_of(process: int) -> Iterator[None]:
    before = {}
    for limit in _LIMITS:
        before[limit] = resource.prlimit(0, limit, resource.prlimit(process, limit))
    yield
    for limit, values in before.items():
        resource.setrlimit(limit, values)
