"""Assembling from Python."""

import gc
import os
from collections.abc import Callable, Mapping, Sequence

from larch_relax.assembler.options import Listing, Options, listing_parts
from larch_relax.assembler.pipeline import Assembly, assemble_files
from larch_relax.assembler.sources import SourceFile
from larch_relax.errors import Diagnostic, LarchError, error
from larch_relax.files import Source, StrPath, open_source, recording


@recording()
def assemble(
    source: Source,
    *,
    relax: bool = True,
    abi: str = "lp64d",
    machine: str | None = None,
    align_encoding: str = "plain",
    la_global: str = "got",
    la_local: str = "pcrel",
    include_dirs: Sequence[StrPath] = (),
    symbols: Mapping[str, int] | None = None,
    preprocess: bool | None = None,
    preprocessor_arguments: Sequence[str] = (),
    debug: bool = False,
    dwarf_version: int | None = None,
    debug_prefix_map: Mapping[str, str] | None = None,
    compress_debug_sections: str = "none",
    executable_stack: bool | None = None,
    keep_locals: bool = False,
    fatal_warnings: bool = False,
    thin_add_sub: bool = False,
    ignore_start_align: bool = False,
    alternate: bool = False,
    section_name_substitution: bool = False,
    data_in_text: bool = False,
    strip_local_absolute: bool = False,
    stt_common: bool = False,
    size_check: str = "error",
    multibyte: str = "allow",
    cie_version: int = 1,
    build_notes: bool = False,
    listing: str = "hls",
    on_listing: Callable[[bytes], object] | None = None,
    on_message: Callable[[Diagnostic], object] | None = None,
) -> bytes:
    """Gives the object for assembly text as `bytes`, or for the file at a path.

    Raises LarchError with every fault that the run found. `on_message` gets each warning and `.print`;
    without it, they go through Python's `warnings`. `on_listing` gets a listing, whose parts `listing`
    names with the letters of `-a`.
    """
    options = Options(
        relax=relax,
        abi=abi,
        machine=machine,
        align_encoding=align_encoding,
        la_global=la_global,
        la_local=la_local,
        include_dirs=include_dirs,
        symbols=symbols or {},
        preprocess=preprocess,
        preprocessor_arguments=preprocessor_arguments,
        debug=debug,
        dwarf_version=dwarf_version,
        debug_prefix_map=debug_prefix_map or {},
        compress_debug_sections=compress_debug_sections,
        executable_stack=executable_stack,
        keep_locals=keep_locals,
        fatal_warnings=fatal_warnings,
        thin_add_sub=thin_add_sub,
        ignore_start_align=ignore_start_align,
        alternate=alternate,
        section_name_substitution=section_name_substitution,
        data_in_text=data_in_text,
        strip_local_absolute=strip_local_absolute,
        stt_common=stt_common,
        size_check=size_check,
        multibyte=multibyte,
        cie_version=cie_version,
        build_notes=build_notes,
        listing=None if on_listing is None else Listing(listing_parts(listing)),
    )
    assembly = run([source], options, [])
    for message in assembly.messages:
        if on_message is None:
            import warnings

            warnings.warn(str(message), stacklevel=2)
        else:
            on_message(message)
    if on_listing is not None:
        on_listing(assembly.listing)
    return b"".join(assembly.chunks)


def run(sources: Sequence[Source | SourceFile], options: Options, included: list[str]) -> Assembly:
    """Assembles the sources as one. Adds the files that they include to `included`, even if it fails."""
    options.validate()
    messages: list[Diagnostic] = []
    opened = [_open(source) for source in sources]
    # The collector would walk the growing tables again and again, and find nothing to free.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        files = [_prepared(file, options, messages, included) for file in opened]
        assembly: Assembly | None = assemble_files(files, options, included)
    except LarchError as failure:
        # A redefined macro may be the cause.
        raise LarchError(messages + failure.diagnostics) from None
    except MemoryError:
        assembly = None
    finally:
        if was_collecting:
            gc.enable()
    if assembly is None:
        gc.collect()
        raise error(opened[0].name, "there is not enough memory to assemble this")
    assembly.messages[:0] = messages
    return assembly


def preprocess_only(
    sources: Sequence[Source | SourceFile], options: Options, included: list[str], form: str
) -> Assembly:
    """Gives text in place of an object."""
    from larch_relax.assembler.preprocess import preprocess

    results = [preprocess(_open(source), options, included, form) for source in sources]
    return Assembly([text for text, _ in results], [message for _, said in results for message in said])


def _open(source: Source | SourceFile) -> SourceFile:
    """A file on the disk is read later, a piece at a time."""
    if isinstance(source, SourceFile):
        return source
    is_file = not isinstance(source, bytes) and os.path.isfile(source)
    name, data = open_source(source)
    return SourceFile(name, None if is_file else data[:])


def _prepared(
    file: SourceFile, options: Options, messages: list[Diagnostic], included: list[str]
) -> SourceFile:
    if not options.preprocesses(file.name):
        return file
    from larch_relax.assembler.preprocess import preprocess

    text, warnings = preprocess(file, options, included)
    messages += warnings
    return SourceFile(file.name, text, file)
