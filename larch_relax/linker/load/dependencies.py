"""The libraries that the loader will bring in behind those that a program names."""

import os

from larch_relax.elf import constants as elf
from larch_relax.linker.load.formats import is_for_another_machine
from larch_relax.linker.load.inputs import Inputs
from larch_relax.linker.load.libraries import SharedLibrary


def with_dependencies(inputs: Inputs, needed: list[int]) -> list[SharedLibrary]:
    """One that cannot be found is left out: it may exist only where the program runs."""
    given = {library.soname: library for library in inputs.libraries}
    loaded = [inputs.libraries[index] for index in needed]
    seen = {library.soname for library in loaded}
    for library in loaded:
        for name in library.dependencies:
            if name not in seen and (found := given.get(name) or _find(inputs, name, library)):
                loaded.append(found)
            seen.add(name)
    return loaded


def _find(inputs: Inputs, name: bytes, user: SharedLibrary) -> SharedLibrary | None:
    own_paths = [os.fsdecode(paths) for paths in user.run_paths]
    for path in inputs.search.dependency_candidates(os.fsdecode(name), user.label, own_paths):
        data = inputs.search.open(path)
        if data[:4] == elf.MAGIC and not is_for_another_machine(path, data, inputs.layouts.bits):
            return SharedLibrary(path, memoryview(data), name, as_needed=True)
    return None
