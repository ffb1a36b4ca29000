"""Following DT_NEEDED: the libraries that the loader will bring in behind those that a program names."""

from larch_relax.elf import constants as elf
from larch_relax.files import decode_name
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.input.shared import Library, SharedFile
from larch_relax.linker.options.model import Options


def load_dependencies(
    options: Options, search: FileSearch, libraries: list[Library], needed: list[int]
) -> dict[bytes, SharedFile]:
    """The DT_NEEDED closure by soname, less what is not found: that may exist only at run time."""
    if options.shared and not options.checks_shlib_undefined:
        return {}
    given = {library.soname: library.file for library in libraries}
    loaded = {libraries[index].soname: libraries[index].file for index in needed}
    pending, seen = list(loaded.values()), set(loaded)
    for file in pending:
        for name in file.dependencies:
            if name not in seen and (found := given.get(name) or find_dependency(search, name, file)):
                loaded[name] = found
                pending.append(found)
            seen.add(name)
    return loaded


def find_dependency(search: FileSearch, name: bytes, user: SharedFile) -> SharedFile | None:
    own_paths = [decode_name(paths) for paths in user.run_paths]
    for path in search.dependency_candidates(decode_name(name), user.name, own_paths):
        data = search.files.open(path)
        if data[:4] == elf.MAGIC and not search.is_for_another_machine(path, user.layouts.bits):
            return file if isinstance(file := search.files.parse(path, data), SharedFile) else None
    return None
