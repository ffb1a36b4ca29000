"""An assembler, linker and inspector for LoongArch linker relaxation."""

# Not taken from `typing`: a resident shim may load this file, and starts in less time than that import takes.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from larch_relax.assembler.api import assemble as assemble
    from larch_relax.errors import LarchError as LarchError
    from larch_relax.images.api import image as image
    from larch_relax.inspect.api import check as check
    from larch_relax.inspect.api import check_linked as check_linked
    from larch_relax.inspect.api import read_relocations as read_relocations
    from larch_relax.linker.api import link as link
    from larch_relax.settler.api import settle as settle

__version__ = "0.1.0"

# Loaded on first use, so that assembling never pays for importing NumPy.
_HOMES = {
    "LarchError": "errors",
    "assemble": "assembler.api",
    "link": "linker.api",
    "read_relocations": "inspect.api",
    "check": "inspect.api",
    "check_linked": "inspect.api",
    "settle": "settler.api",
    "image": "images.api",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
