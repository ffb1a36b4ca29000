"""Parsing version scripts and dynamic lists."""

import re

from larch_relax.linker.script.scanner import GLOB, Scanner
from larch_relax.linker.script.syntax import Version, VersionPattern, VersionPatterns

_ESCAPE, _WILDCARD = re.compile(rb"\\(.)"), re.compile(rb"[*?[]")
_PLAIN_NAMES = re.compile(rb"(?:[\w.$]++;\s*+)++")
_QUOTED_NAMES = re.compile(rb'(?:"[^"]*+";\s*+)++')
"""Long lists are read a run at a time."""


def parse_version_script(name: str, text: bytes) -> list[Version]:
    scanner = Scanner(name, text)
    versions = parse_versions(scanner)
    if not scanner.at_end:
        raise scanner.expected("a version")
    return versions


def parse_versions(scanner: Scanner) -> list[Version]:
    versions: dict[bytes, Version] = {}
    while not scanner.at_end and not scanner.sees(b"}"):
        name = b"" if scanner.sees(b"{") else scanner.take("a version's name")
        if name and name in versions:
            raise scanner.error("this version is already defined")
        version = versions.setdefault(name, Version(name, [], [], []))
        _patterns(scanner, version, version.exported, demangled=False)
        for _ in scanner.until(b";"):
            if scanner.peek() not in versions:
                raise scanner.expected("`;`, or the name of an earlier version")
            version.parents.append(scanner.take("a version's name"))
    return list(versions.values())


def _patterns(scanner: Scanner, version: Version, scope: VersionPatterns, *, demangled: bool) -> None:
    scanner.expect(b"{")
    for _ in scanner.until(b"}", separator=b";"):
        if not demangled and (names := scanner.peek(_PLAIN_NAMES)):
            scope += names.replace(b";", b" ").split()
            scanner.skip(names)
            continue
        if names := scanner.peek(_QUOTED_NAMES):
            texts = names.split(b'"')[1::2]
            scope += [VersionPattern(text, False, True) for text in texts] if demangled else texts
            scanner.skip(names)
            continue
        quoted, start = scanner.sees(b'"'), scanner.position
        keyword = scanner.accept_word("global", "local", "extern")
        if keyword == "extern" and scanner.sees(b'"'):
            language = scanner.take("a language")
            if language not in (b"C", b"C++"):
                raise scanner.error('the languages are "C" and "C++"')
            scanner.enter()
            _patterns(scanner, version, scope, demangled=language == b"C++")
            scanner.leave()
        elif keyword and not scanner.sees(b"::") and scanner.accept(b":"):
            scope = version.hidden if keyword == "local" else version.exported
        else:
            scanner.advance_to(start)
            text = scanner.take("a symbol or a pattern", GLOB)
            pattern = VersionPattern(text, False, demangled) if quoted else _unescaped(text, demangled)
            scope.append(pattern if pattern.is_glob or demangled else pattern.text)
            if not scanner.sees(b"}"):
                scanner.expect(b";")


def _unescaped(text: bytes, demangled: bool) -> VersionPattern:
    """A backslash quotes the next character. In a glob, brackets do the same."""
    is_glob = bool(_WILDCARD.search(_ESCAPE.sub(b"", text)))
    plain = _ESCAPE.sub(
        lambda match: b"[%s]" % match[1] if is_glob and match[1] in b"*?[" else match[1], text
    )
    return VersionPattern(plain, is_glob, demangled)
