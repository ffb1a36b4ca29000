"""Parsing the statements of a SECTIONS command."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from larch_relax import __version__
from larch_relax.elf import constants as elf
from larch_relax.linker.script.expressions import (
    NAME,
    parse_expression,
    parse_parenthesised,
    parse_type_number,
)
from larch_relax.linker.script.scanner import GLOB, Scanner
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    CrossReferenceBan,
    Data,
    Evaluation,
    Fill,
    InputRule,
    Operation,
    SectionDescription,
    SectionPattern,
    SectionStatement,
    Statement,
)

Include = Callable[[Scanner], Scanner]
"""Reads the file name behind an INCLUDE, and opens that script."""

LINKER_NAME = f"Linker: larch-relax {__version__}\0".encode()
_BIND = re.compile(rb"BIND\s*(?=\()")
_BRACKET = re.compile(rb"\[(?=\s)")
_ASSIGNMENT = re.compile(rb'("[^"]*"|[\w.$\x80-\xff]++)\s*+(?:/\*.*?\*/\s*)?([-+*/&|^]|<<|>>|)=(?!=)')
_SECTION_KIND = re.compile(rb"\(\s*(?:\)|(?:NOLOAD|DSECT|COPY|INFO|OVERLAY|READONLY|TYPE)\b)")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.DOTALL)
_ALL = SectionPattern(b"*")
_DATA_SIZES = {"BYTE": 1, "SHORT": 2, "LONG": 4, "QUAD": 8, "SQUAD": 8}
_SORTS = {
    "SORT": "name",
    "SORT_BY_NAME": "name",
    "SORT_BY_ALIGNMENT": "alignment",
    "SORT_BY_INIT_PRIORITY": "priority",
    "SORT_NONE": "none",
    "REVERSE": "reverse",
}
_WRAPPERS = {
    "PROVIDE": (True, 0),
    "PROVIDE_HIDDEN": (True, elf.STV_HIDDEN),
    "HIDDEN": (False, elf.STV_HIDDEN),
}
"""Whether the symbol is only provided, and its visibility."""
_WITHOUT_MEANING_IN_ELF = ("CONSTRUCTORS", "CREATE_OBJECT_SYMBOLS")
_BODY_KEYWORDS = frozenset(
    ("KEEP", "FILL", "ASCIZ", "LINKER_VERSION", *_DATA_SIZES, *_WITHOUT_MEANING_IN_ELF)
)
_ATTRIBUTES = {"AT": "load_address", "ALIGN": "align", "BLOCK": "align", "SUBALIGN": "subalign"}


def parse_simple_statement(scanner: Scanner) -> Assignment | Evaluation | None:
    """An assignment or an ASSERT, which may stand anywhere; None if neither comes next."""
    word = scanner.word()
    if word == "ASSERT":
        return Evaluation(scanner.place, parse_expression(scanner))
    if start := _ASSIGNMENT.match(scanner.text, scanner.position):
        assignment = _assignment(scanner, start, False, 0)
        if not scanner.accept(b","):
            scanner.expect(b";")
        return assignment
    if word in _WRAPPERS:
        scanner.accept_word(word)
        scanner.expect(b"(")
        assignment = parse_assignment(scanner, *_WRAPPERS[word])
        scanner.expect(b")")
        return assignment
    return None


def parse_assignment(scanner: Scanner, provide: bool = False, visibility: int = 0) -> Assignment:
    start = _ASSIGNMENT.match(scanner.text, scanner.position)
    if not start:
        raise scanner.expected("an assignment, such as `symbol = 1`")
    return _assignment(scanner, start, provide, visibility)


def _assignment(scanner: Scanner, start: re.Match[bytes], provide: bool, visibility: int) -> Assignment:
    place, name, operator = scanner.place, start[1].strip(b'"'), start[2]
    scanner.advance_to(start.end())
    value = parse_expression(scanner)
    if operator:
        value = Operation(operator.decode(), (name, value))
    # The location counter is no symbol. As in lld, PROVIDE just moves it.
    return Assignment(place, name, value, provide and name != DOT, visibility)


def items_of(scanner: Scanner, include: Include, *, braced: bool = True) -> Iterator[Scanner]:
    """Yields a scanner that stands at each item of a block, going through INCLUDE."""
    if braced:
        scanner.expect(b"{")
    while following := scanner.next:
        if braced and following == b"}":
            break
        if following == b";" or following == b",":
            scanner.skip(following)
        elif following == b"I" and scanner.accept_word("INCLUDE"):
            yield from items_of(include(scanner), include, braced=False)
        else:
            yield scanner
    if braced:
        scanner.expect(b"}")


def parse_group_heading(scanner: Scanner) -> list[Statement]:
    """A GROUP among the sections only moves the location counter."""
    place, address = scanner.place, _heading(scanner).get("address")
    return [] if address is None else [Assignment(place, DOT, address)]


def parse_sections_item(scanner: Scanner, include: Include, bans: list[CrossReferenceBan]) -> list[Statement]:
    if simple := parse_simple_statement(scanner):
        return [simple]
    if scanner.accept_word("OVERLAY"):
        return _overlay(scanner, include, bans)
    place = scanner.place
    name = scanner.take("an output section or an assignment")
    heading = _heading(scanner)
    heading |= _attributes(scanner)
    return [SectionDescription(place, name, _body(scanner, include), **heading, **_trailer(scanner))]


def _heading(scanner: Scanner) -> dict[str, Any]:
    heading: dict[str, Any] = {}
    if scanner.accept(b":"):
        return heading
    if scanner.peek(_BIND):
        scanner.skip(b"BIND")
        heading["address"] = parse_parenthesised(scanner)
        if scanner.accept_word("BLOCK"):
            parse_parenthesised(scanner)  # GNU ld ignores it here.
    elif not scanner.peek(_SECTION_KIND):
        heading["address"] = parse_expression(scanner)
    if scanner.peek(_SECTION_KIND):
        heading |= _section_kind(scanner)
    scanner.expect(b":")
    return heading


def _attributes(scanner: Scanner) -> dict[str, Any]:
    heading: dict[str, Any] = {}
    while scanner.next != b"{":
        if attribute := scanner.accept_word(*_ATTRIBUTES):
            heading[_ATTRIBUTES[attribute]] = parse_parenthesised(scanner)
        elif constraint := scanner.accept_word("ONLY_IF_RO", "ONLY_IF_RW", "SPECIAL"):
            heading["constraint"] = constraint
        elif scanner.accept_word("ALIGN_WITH_INPUT"):
            heading["aligns_with_input"] = True
        else:
            break
    return heading


def _section_kind(scanner: Scanner) -> dict[str, Any]:
    scanner.expect(b"(")
    kind: dict[str, Any] = {
        "kind": scanner.accept_word("NOLOAD", "DSECT", "COPY", "INFO", "OVERLAY", "READONLY")
    }
    inner_parentheses = scanner.accept(b"(")
    if scanner.accept_word("TYPE"):
        scanner.expect(b"=")
        named = scanner.peek().startswith(b"SHT_")
        kind["type"] = _elf_constant(scanner, "SHT_") if named else parse_type_number(scanner)
    for _ in range(1 + inner_parentheses):
        scanner.expect(b")")
    return kind


def _elf_constant(scanner: Scanner, prefix: str) -> int:
    name = scanner.peek(NAME).decode("latin-1")
    if not name.startswith(prefix) or not hasattr(elf, name):
        raise scanner.expected(f"the name of a {prefix} constant")
    scanner.skip(name.encode())
    return int(getattr(elf, name))


def _trailer(scanner: Scanner) -> dict[str, Any]:
    trailer: dict[str, Any] = {"segments": ()}
    while True:
        if scanner.accept(b">"):
            trailer["region"] = scanner.take("a memory region")
        elif scanner.next == b"A" and scanner.peek(NAME) == b"AT":
            scanner.skip(b"AT")
            scanner.expect(b">")
            trailer["load_region"] = scanner.take("a memory region")
        elif scanner.accept(b":"):
            trailer["segments"] += (scanner.take("a segment"),)
        elif scanner.accept(b"="):
            trailer["fill"] = _fill(scanner)
        else:
            return trailer


def _fill(scanner: Scanner) -> Fill:
    place, first = scanner.place, scanner.peek(NAME)
    if re.fullmatch(rb"0[xX][0-9a-fA-F]+", first):
        pattern = bytes.fromhex(first[2:].decode().zfill((len(first) - 1) & ~1))
        if len(pattern) > 8:
            scanner.skip(first)
            return Fill(place, 0, pattern)
        value = parse_expression(scanner)
        return Fill(place, value, pattern if isinstance(value, int) else b"")
    return Fill(place, parse_expression(scanner))


def _body(block: Scanner, include: Include) -> tuple[SectionStatement, ...]:
    body: list[SectionStatement] = []
    for scanner in items_of(block, include):
        if simple := parse_simple_statement(scanner):
            body.append(simple)
        elif scanner.word() in _BODY_KEYWORDS:
            body += _keyword_statement(scanner)
        elif (rule := _input_rule(scanner, keep=False)).files.glob != b"CONSTRUCTORS":
            body.append(rule)
    return tuple(body)


def _keyword_statement(scanner: Scanner) -> list[SectionStatement]:
    place, keyword = scanner.place, scanner.accept_word(scanner.word())
    if keyword == "KEEP" or keyword == "FILL":
        scanner.expect(b"(")
        inner: SectionStatement = _input_rule(scanner, keep=True) if keyword == "KEEP" else _fill(scanner)
        scanner.expect(b")")
        return [inner]
    if keyword in _DATA_SIZES:
        return [Data(place, _DATA_SIZES[keyword], parse_parenthesised(scanner))]
    if keyword == "ASCIZ":
        return [Data(place, 1, byte) for byte in _ESCAPE.sub(_unescape, scanner.take("a string")) + b"\0"]
    if keyword == "LINKER_VERSION":
        return [Data(place, 1, byte, names_linker=True) for byte in LINKER_NAME]
    return []


def _unescape(escape: re.Match[bytes]) -> bytes:
    text = escape[1]
    if text[:1] in b"01234567":
        return bytes([int(text, 8)])
    return {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(text, text)


def _input_rule(scanner: Scanner, *, keep: bool) -> InputRule:
    required = forbidden = 0
    if scanner.accept_word("INPUT_SECTION_FLAGS"):
        scanner.expect(b"(")
        for _ in scanner.until(b")", separator=b"&"):
            if scanner.accept(b"!"):
                forbidden |= _elf_constant(scanner, "SHF_")
            else:
                required |= _elf_constant(scanner, "SHF_")
    # `[ .text .data ]` is an old spelling of `*(.text .data)`.
    is_old = scanner.next == b"[" and bool(scanner.peek(_BRACKET))
    files = _ALL if is_old else _pattern(scanner)
    if "alignment" in files.sort_keys or "priority" in files.sort_keys:
        raise scanner.error("files can only be sorted by name")
    sections = [_ALL]
    if scanner.accept(b"[" if is_old else b"("):
        sections = [_pattern(scanner) for _ in scanner.until(b"]" if is_old else b")")]
    return InputRule(files, tuple(sections), keep, required, forbidden)


def _pattern(scanner: Scanner) -> SectionPattern:
    scanner.enter()
    keyword = scanner.word() if scanner.next.isupper() else ""
    if keyword == "EXCLUDE_FILE":
        scanner.accept_word(keyword)
        excluded = tuple(scanner.arguments("a file pattern"))
        pattern = _pattern(scanner)._replace(excluded_files=excluded)
    elif keyword in _SORTS:
        scanner.accept_word(keyword)
        scanner.expect(b"(")
        inner = _pattern(scanner)
        scanner.expect(b")")
        pattern = inner._replace(sort_keys=(_SORTS[keyword], *inner.sort_keys))
    else:
        pattern = SectionPattern(scanner.take("a file or section pattern", GLOB))
    scanner.leave()
    return pattern


def _overlay(scanner: Scanner, include: Include, bans: list[CrossReferenceBan]) -> list[Statement]:
    """Spells an OVERLAY out: sections at one address, loaded one behind the other."""
    place = scanner.place
    heading, is_banned = _heading(scanner), scanner.accept_word("NOCROSSREFS")
    heading |= _attributes(scanner)
    members = [
        SectionDescription(item.place, item.take("a section"), _body(item, include), **_trailer(item))
        for item in items_of(scanner, include)
    ]
    trailer = _trailer(scanner)
    if not members:
        return []
    if is_banned:
        names = tuple(member.name for member in members)
        bans.append(CrossReferenceBan(place, names, names))
    start = Operation("ADDR", subject=members[0].name)
    statements: list[Statement] = []
    for member in members:
        own: dict[str, Any] = {
            "segments": member.segments or trailer["segments"],
            "fill": member.fill or trailer.get("fill"),
        }
        statements.append(member._replace(**heading | trailer | own, overlay=members[0].name))
        load_start = Operation("LOADADDR", subject=member.name)
        load_stop = Operation("+", (load_start, Operation("SIZEOF", subject=member.name)))
        suffix = re.sub(rb"\W", b"", member.name)
        statements.append(Assignment(place, b"__load_start_" + suffix, load_start, provide=True))
        statements.append(Assignment(place, b"__load_stop_" + suffix, load_stop, provide=True))
        heading |= {"address": start} | ({} if "load_region" in trailer else {"load_address": load_stop})
    return statements
