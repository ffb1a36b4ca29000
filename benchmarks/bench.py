"""The programs that are compared, each given the options that make it do the same work."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.corpus import TRIPLE
from benchmarks.timing import race, succeeds

OURS, UNCOMPILED = "larch-relax", "uncompiled"
GNU_AS = [f"{TRIPLE}-as", "-mrelax"]
LLVM_MC = ["llvm-mc-22", "--no-warn", "-triple=loongarch64", "-mattr=+relax,+d,+lsx", "-filetype=obj"]
ASSEMBLERS = {"GNU as": GNU_AS, "llvm-mc": LLVM_MC}
LINKERS = {"GNU ld": [f"{TRIPLE}-ld"], "lld": ["ld.lld-22", "-X"]}
if shutil.which("mold"):
    LINKERS["mold"] = ["mold", "--no-fork"]


@dataclass(frozen=True)
class Bench:
    installs: dict[str, Path]
    """The larch-relax executables: OURS, and perhaps UNCOMPILED."""
    runs: int
    scratch: Path

    @property
    def python(self):
        return self.installs[OURS].with_name("python")

    @property
    def output(self):
        return self.scratch / "output"

    @cached_property
    def start_up(self):
        return race({"python": [self.python, "-c", "pass"]}, self.scratch, self.runs)["python"]

    def ours(self, *arguments):
        return {name: [executable, *arguments] for name, executable in self.installs.items()}

    def assemblers(self, *arguments):
        return self.contenders("assemble", ASSEMBLERS, arguments)

    def linkers(self, *arguments):
        return self.contenders("link", LINKERS, arguments)

    def contenders(self, subcommand, peers, arguments):
        commands = self.ours(subcommand) | peers
        return {name: [*command, *arguments, "-o", self.output] for name, command in commands.items()}

    def race(self, commands, folder=None):
        """Our memory is counted from the interpreter's start-up."""
        costs = race(commands, folder or self.scratch, self.runs)
        return {
            name: cost.above(self.start_up) if name in self.installs else cost for name, cost in costs.items()
        }

    def links(self, linker, link):
        """Whether the linker could link this program of the corpus, to `output`."""
        self.output.unlink(missing_ok=True)
        return succeeds(self.linkers(f"@{link.response_file}", *link.options)[linker], link.folder)
