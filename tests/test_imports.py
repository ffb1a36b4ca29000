"""Imports point down the layers, and packages of one layer do not know each other."""

import ast
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import larch_relax
from tests.tools import run

PACKAGE = Path(larch_relax.__file__).parent
LAYERS = [
    {"__main__", "resident"},
    {"cli"},
    {"__init__"},
    {"assembler", "linker", "settler"},
    {"preprocessor", "inspect", "images"},
    {"objects"},
    {"relax"},
    {"elf"},
    {"arch"},
    {"response_files", "gnu_options"},
    {"strings"},
    {"files", "columns"},
    {"drafts", "errors", "interrupts"},
    {"tuples"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imported_names(module):
    """Every dotted name that the module imports, inside functions too."""
    for node in ast.walk(ast.parse((PACKAGE / module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["larch_relax", *module.parts][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def imported_parts(module):
    for name in imported_names(module):
        package, part, *_ = [*name.split("."), "__init__"]
        if package == "larch_relax" and part != "__version__":
            yield part if part in DEPTH else "__init__"


@pytest.mark.parametrize("module", MODULES, ids=Path.as_posix)
def test_imports_point_down(module):
    own = module.parts[0].removesuffix(".py")
    assert own in DEPTH, f"give {own} a place in LAYERS"
    assert {part for part in imported_parts(module) if part != own and DEPTH[part] <= DEPTH[own]} == set()


@pytest.mark.parametrize(
    "module", [path for path in MODULES if path.parts[0] == "settler"], ids=Path.as_posix
)
def test_the_settler_does_not_import_inspect(module):
    assert "inspect" not in imported_parts(module)


def imported_modules(module):
    """As tuples of names below the package. What `from x import y` names is a module or is in one."""
    for name in imported_names(module):
        package, *parts = name.split(".")
        while parts and not any(PACKAGE.joinpath(*parts).with_suffix(end).exists() for end in ("", ".py")):
            parts.pop()
        if package == "larch_relax" and parts:
            yield tuple(parts)


def test_no_modules_or_packages_import_each_other_in_a_cycle():
    """An import counts between the two children of the nearest folder that holds both modules."""
    graph = defaultdict(set)
    for module in MODULES:
        source = module.with_suffix("").parts
        for target in imported_modules(module):
            depth = next((n for n, (a, b) in enumerate(zip(source, target, strict=False)) if a != b), None)
            if depth is not None:
                graph[".".join(source[: depth + 1])].add(".".join(target[: depth + 1]))
    TopologicalSorter(graph).prepare()


def test_assembling_loads_neither_numpy_nor_capstone():
    program = "import sys, larch_relax; larch_relax.assemble(b'nop'); print(*sys.modules)"
    assert not {"numpy", "capstone"} & set(run(sys.executable, "-c", program).stdout.split())


def test_the_assemble_command_loads_no_click(tmp_path):
    command = ["-X", "importtime", "-m", "larch_relax", "assemble", "-o", tmp_path / "a.o"]
    loaded = set(run(sys.executable, *command, input="nop").stderr.split())
    assert "larch_relax.cli.assemble" in loaded
    assert not {"click", "numpy"} & loaded


def test_the_link_command_loads_nothing_slow_that_it_does_not_use(tmp_path):
    source = b".globl _start\n_start: la.got $a0, _start\n"
    (tmp_path / "a.o").write_bytes(larch_relax.assemble(source))
    command = ["-X", "importtime", "-m", "larch_relax", "link", tmp_path / "a.o", "-o", tmp_path / "a"]
    loaded = set(run(sys.executable, *command).stderr.split())
    assert "numpy" in loaded
    assert not {"click", "numpy.ma", "numpy.typing", "bdb", "dataclasses"} & loaded
