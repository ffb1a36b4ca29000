"""`larch-relax dump`."""

import os
import sys
from fnmatch import fnmatchcase

import click

from larch_relax.arch.relocations import BY_NAME
from larch_relax.cli.output import emit
from larch_relax.cli.tuning import pool_array_memory
from larch_relax.errors import Diagnostic, raise_any


def _parse_types(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> frozenset[int]:
    numbers: set[int] = set()
    for word in (word for value in values for word in value.split(",")):
        pattern = "R_LARCH_" + word.strip().upper().removeprefix("R_LARCH_")
        matches = [row.number for name, row in BY_NAME.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise click.BadParameter(f"no relocation type matches {word!r}")
        numbers.update(matches)
    return frozenset(numbers)


def _parse_address(context: click.Context, option: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    try:
        address = int(value, 0)
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a number such as 4096 or 0x1000") from None
    if address % 4 or not 0 <= address < 1 << 64:
        raise click.BadParameter("the address must be a multiple of 4, from 0 to below 2^64")
    return address - (address >> 63 << 64)


@click.command("dump")
# A click.Path would look at each of thousands of files before it is opened.
@click.argument(
    "files", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=click.Path().shell_complete
)
@click.option("-d", "--disassemble", is_flag=True, help="Show the code with its relocations, and the data.")
@click.option("-l", "--line-numbers", is_flag=True, help="Add source lines from the debug information.")
@click.option("--source", is_flag=True, help="Show the text of those lines too. Implies -d and -l.")
@click.option(
    "-I", "--source-dir", "source_folders", multiple=True, metavar="DIR", type=click.Path(readable=False),
    help="Look for the sources here first.",
)  # fmt: skip
@click.option(
    "-C",
    "--demangle/--no-demangle",
    default=None,
    help="Spell C++ names as the source does. Default: with -d, but not in JSON.",
)
@click.option("-S", "--sections", is_flag=True, help="List the sections.")
@click.option("-s", "--symbols", is_flag=True, help="List the symbols.")
@click.option("-r", "--relocations", is_flag=True, help="List the relocations even with -S or -s.")
@click.option(
    "-j", "--section", "patterns", multiple=True, metavar="NAME", help="Only this section; * and ? match."
)
@click.option(
    "-t", "--type", "types", multiple=True, metavar="TYPE", callback=_parse_types,
    help="Only this relocation type, such as ALIGN or 'TLS_*'.",
)  # fmt: skip
@click.option(
    "--at", "address", metavar="ADDRESS", callback=_parse_address,
    help="Show the NOPs that each ALIGN keeps if its section starts here.",
)  # fmt: skip
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
@click.option(
    "--color", type=click.Choice(["auto", "always", "never"]), default="auto", help="Default: on a terminal."
)
def command(
    files: tuple[str, ...],
    disassemble: bool,
    line_numbers: bool,
    source: bool,
    source_folders: tuple[str, ...],
    demangle: bool | None,
    sections: bool,
    symbols: bool,
    relocations: bool,
    patterns: tuple[str, ...],
    types: frozenset[int],
    address: int | None,
    as_json: bool,
    color: str,
) -> None:
    """List the relocations of objects, archives and linked files, with each ALIGN in plain words."""
    from larch_relax.elf.reader import collecting
    from larch_relax.inspect.dump.groups import open_listings
    from larch_relax.inspect.dump.listing import Options

    if source_folders and not source:
        raise click.UsageError("--source-dir needs --source")
    disassemble = disassemble or source
    options = Options(
        relocations=relocations or disassemble or bool(types) or not (sections or symbols),
        sections=sections,
        symbols=symbols,
        disassemble=disassemble,
        source_lines=line_numbers or source,
        section_patterns=patterns,
        types=types,
        address=address,
        demangle=disassemble and not as_json if demangle is None else demangle,
        source_text=source,
        source_folders=source_folders,
    )
    pool_array_memory()
    failures: list[Diagnostic] = []
    listings = open_listings(files, options, failures)
    if as_json:
        from larch_relax.inspect.dump.as_json import json_document

        document = json_document(listings)
    else:
        from larch_relax.inspect.dump.as_text import text_document

        on_terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        # Windows Terminal obeys escape sequences; the older console would print them.
        on_terminal &= os.name != "nt" or "WT_SESSION" in os.environ
        document = text_document(listings, coloured=color == "always" or (color == "auto" and on_terminal))
    with collecting(failures):
        emit(document)
    raise_any(failures)
