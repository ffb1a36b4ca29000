"""Finishing the script once all its parts are read: the default layout, INSERT and LINKER_VERSION."""

from functools import lru_cache

from larch_relax.elf.layouts import Layouts
from larch_relax.errors import error
from larch_relax.files import decode_name
from larch_relax.linker.options.model import InputMode, Options
from larch_relax.linker.script.default import default_script
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.syntax import DOT, Assignment, Data, Script, SectionDescription, Statement


def complete_script(script: Script, options: Options, layouts: Layouts) -> None:
    if not script.replaces_default and not options.relocatable:
        _add_default_layout(script, options, layouts)
    _apply_insertions(script)
    if not options.names_linker:
        _drop_linker_version(script)


def _add_default_layout(script: Script, options: Options, layouts: Layouts) -> None:
    script.statements[:0] = _parse_default_script(default_script(options, layouts.bits, script.output_format))


@lru_cache(maxsize=16)
def _parse_default_script(text: str) -> tuple[Statement, ...]:
    """The default script has no commands, so its statements are all of it."""
    ScriptParser(script := Script(), lambda _: None, InputMode()).parse("default script", text.encode())
    return tuple(script.statements)


def _slot_near(statements: list[Statement], at: int) -> int:
    """Between the same two sections: behind the symbols that end one, but before `.` moves for the next."""
    sections = [index for index, item in enumerate(statements) if isinstance(item, SectionDescription)]
    start = max((index + 1 for index in sections if index < at), default=0)
    end = min((index for index in sections if index >= at), default=len(statements))
    moves = [
        index
        for index in range(start, end)
        if isinstance(item := statements[index], Assignment) and item.name == DOT
    ]
    # A script's first move sets the address of the whole image.
    return [*moves[not start :], end][0] if end < len(statements) else end


def _apply_insertions(script: Script) -> None:
    for insertion in script.insertions:
        for index, statement in enumerate(script.statements):
            if isinstance(statement, SectionDescription) and statement.name == insertion.anchor:
                at = index + insertion.after
                at = _slot_near(script.statements, at) if script.replaces_default else at
                script.statements[at:at] = insertion.statements
                break
        else:
            raise error(
                insertion.place, f"INSERT names {decode_name(insertion.anchor)}, which is no output section"
            )


def _drop_linker_version(script: Script) -> None:
    for index, item in enumerate(script.statements):
        if isinstance(item, SectionDescription):
            body = tuple(part for part in item.body if not (isinstance(part, Data) and part.names_linker))
            script.statements[index] = item._replace(body=body) if len(body) < len(item.body) else item
