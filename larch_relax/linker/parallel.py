"""Spreading work over threads. It pays where NumPy or a hash releases the interpreter's lock."""

import os
import sys
from collections.abc import Callable, Sequence
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

import numpy as np

from larch_relax.columns import Column

MAX_WORKERS = 4
ROWS_AT_ONCE = 1 << 16
"""A few columns of that length stay in the processor's cache."""
Job = TypeVar("Job")
Result = TypeVar("Result")


def batch_size(count: int) -> int:
    """About ROWS_AT_ONCE, and such that the last batch is no small remainder."""
    return count // max(round(count / ROWS_AT_ONCE), 1) + 1


def row_batches(count: int) -> list[slice]:
    size = batch_size(count)
    return [slice(first, first + size) for first in range(0, count, size)]


def map_rows(work: Callable[..., Column], *columns: Column) -> Column:
    """`work(*columns)` a batch at a time, for work in which each row stands alone."""
    if len(columns[0]) < ROWS_AT_ONCE * 3 // 2:
        return work(*columns)
    result = np.empty(len(columns[0]), np.int64)

    def fill(rows: slice) -> None:
        result[rows] = work(*(each[rows] for each in columns))

    map_on_all_cores(fill, row_batches(len(result)))
    return result


def _core_count() -> int:
    """A container or `taskset` may allow fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_on_all_cores(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """As ThreadPoolExecutor.map, whose import alone takes longer than the work of a small link."""
    if len(jobs) < 2:
        return list(map(work, jobs))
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
        for _ in range(min(_core_count(), MAX_WORKERS, len(jobs)) - 1)
    ]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(jobs))]
