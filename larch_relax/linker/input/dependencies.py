"""Following DT_NEEDED: the libraries that the loader will bring in behind those that a program names."""

import os

from larch_relax.elf import constants as elf
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.input.shared import Library, SharedFile
from larch_relax.linker.options.model import Options


def load_dependencies(
    options: Options, search: FileSearch, libraries: list[Library], needed: list[int]
) -> list[SharedFile]:
    """One that cannot be found is left out: it may exist only where the program runs."""
    if options.shared or options.export_dynamic:
        return []
    given = {library.soname: library.file for library in libraries}
    loaded = [libraries[index].file for index in needed]
    seen = {libraries[index].soname for index in needed}
    for file in loaded:
        for name in file.dependencies:
            if name not in seen and (found := given.get(name) or _find(search, name, file)):
                loaded.append(found)
            seen.add(name)
    return loaded


def _find(search: FileSearch, name: bytes, user: SharedFile) -> SharedFile | None:
    own_paths = [os.fsdecode(paths) for paths in user.run_paths]
    for path in search.dependency_candidates(os.fsdecode(name), user.name, own_paths):
        data = search.files.open(path)
        if data[:4] == elf.MAGIC and not search.is_for_another_machine(path, user.layouts.bits):
            return file if isinstance(file := search.files.parse(path, data), SharedFile) else None
    return None
