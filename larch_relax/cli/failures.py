"""Turning bad input, and what the system refuses, into a message and exit status 1."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from larch_relax.errors import LarchError, error
from larch_relax.files import recording


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Makes the block one run of `files.py`."""
    try:
        with recording():
            yield
    except LarchError as failure:
        message = str(failure)
    except MemoryError:
        message = "larch-relax: error: there is not enough memory for this job"
    except BrokenPipeError:
        raise
    except OSError as cause:
        message = str(_explain(cause))
    else:
        return
    print(message, file=sys.stderr)
    raise SystemExit(1)


def _explain(cause: OSError) -> LarchError:
    """For what the system refuses outside the reading and writing of a named file."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return error("larch-relax", "the working folder has been deleted")
    return error(str(cause.filename or "larch-relax"), cause.strerror or str(cause))
