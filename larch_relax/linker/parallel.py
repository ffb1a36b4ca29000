"""Spreading work over threads. It pays where NumPy or a hash releases the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

MAX_WORKERS = 4
ROWS_AT_ONCE = 1 << 16
"""A few columns of that length stay in the processor's cache."""
Job = TypeVar("Job")
Result = TypeVar("Result")


def row_batches(count: int) -> list[slice]:
    return [slice(first, first + ROWS_AT_ONCE) for first in range(0, count, ROWS_AT_ONCE)]


def map_on_all_cores(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """As ThreadPoolExecutor.map, whose import alone takes longer than the work of a small link."""
    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    queue = enumerate(jobs)

    def serve() -> None:
        for index, job in queue:
            try:
                results[index] = work(job)
            except BaseException as failure:  # noqa: BLE001 - raised again in the caller's thread
                failures[index] = failure
            if failures:
                return

    helpers = [
        Thread(target=copy_context().run, args=(serve,), daemon=True)
        for _ in range(min(os.cpu_count() or 1, MAX_WORKERS, len(jobs)) - 1)
    ]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(jobs))]
