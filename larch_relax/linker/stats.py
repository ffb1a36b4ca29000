"""Running passes by the clock, for --stats."""

from collections.abc import Callable
from time import perf_counter
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class PassTimer:
    def __init__(self) -> None:
        self.start = perf_counter()
        self.seconds: dict[str, float] = {}
        """By the pass's name. One that is repeated adds up."""

    def __call__(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        start = perf_counter()
        result = work(*args, **kwargs)
        self.seconds[work.__name__] = self.seconds.get(work.__name__, 0) + perf_counter() - start
        return result

    def table(self) -> str:
        total = perf_counter() - self.start
        rest = "the rest: imports, small steps and writing", total - sum(self.seconds.values())
        rows = [*self.seconds.items(), rest, ("total", total)]
        return "".join(f"{1000 * seconds:9.2f} ms  {name}\n" for name, seconds in rows)
