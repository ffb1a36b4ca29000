"""Measuring a build from its JSON report, so that two builds can be compared.

Only the keys that the first release wrote are required. Without `functions`, a function's size is unknown.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NoReturn

from larch_relax.errors import error
from larch_relax.files import map_file
from larch_relax.inspect.report.as_json import VERSION
from larch_relax.inspect.report.tables import NO_FUNCTION
from larch_relax.tuples import NamedTuple

Parts = Counter[str]
"""The bytes of something, by the causes that `Growth` lists. Savings are negative."""
Document = dict[str, Any]


class FunctionKey(NamedTuple):
    object: str
    name: str
    occurrence: int
    """An object from `ld -r` may have several static functions of one name."""


class SiteKind(NamedTuple):
    symbol: str
    reason: str
    """Empty if the site lost bytes."""


@dataclass
class MeasuredFunction:
    names: list[str]
    parts: Parts = field(default_factory=Counter)
    sites: Counter[SiteKind] = field(default_factory=Counter)


class Build:
    def __init__(self, document: Document, *, merge_namesakes: bool = False) -> None:
        """`merge_namesakes` treats an object's functions of one name as a report without `functions` does."""
        totals = document["totals"]
        self.program = _text(document.get("program") or "")
        self.has_function_sizes = "functions" in document
        self.got_bytes = _number(totals["got_bytes_after"])
        self.left_long = {reason: _number(count) for reason, count in totals["left_long"].items()}
        self.saved_by_rule = {_text(row["name"]): _number(row["bytes"]) for row in totals["by_rule"]}
        self.outputs: dict[str, Parts] = defaultdict(Counter)
        self.objects: dict[str, Parts] = defaultdict(Counter)
        self.functions: dict[FunctionKey, MeasuredFunction] = {}
        self._output_of: dict[tuple[str, str], str] = {}
        self._numbered: list[MeasuredFunction] = []
        self._add_sections(document["sections"])
        self._add_functions(document.get("functions", []), merge_namesakes)
        self._add_sites(document["sites"], document["alignments"])
        self.code_outputs = self._add_rest_of_outputs(document["outputs"])

    def _add_sections(self, sections: list[Document]) -> None:
        for section in sections:
            owner, output = _text(section["object"]), _text(section["output"])
            cause, size = "code" if section["is_code"] else "data", _number(section["size_after"])
            self.objects[owner][cause] += size
            self.outputs[output][cause] += size
            self._output_of[owner, section["name"]] = output

    def _add_functions(self, functions: list[Document], merge_namesakes: bool) -> None:
        seen: Counter[tuple[str, str]] = Counter()
        for row in functions:
            owner, name = _text(row["object"]), _text(row["name"])
            key = FunctionKey(owner, name, seen[owner, name])
            seen[owner, name] += not merge_namesakes and name != NO_FUNCTION
            function = self.functions.setdefault(key, MeasuredFunction([name, *map(_text, row["aliases"])]))
            function.parts["code"] += _number(row["size"])
            self._numbered.append(function)
            if folded := _number(row["folded_bytes"]):
                self._explain(function, owner, _text(row["output"]), "folding", -folded)

    def _add_sites(self, sites: list[Document], alignments: list[Document]) -> None:
        for row in sites:
            function, saved = self._function_of(row), _number(row["saved"]["bytes"])
            if saved or row["reason"]:
                function.sites[SiteKind(_text(row["symbol"]), _text(row["reason"] or ""))] += 1
            if saved:
                output = self._output_of[row["object"], row["section"]]
                self._explain(function, row["object"], output, "relaxation", -saved)
        for row in alignments:
            if kept := _number(row["kept"]):
                output = self._output_of[row["object"], row["section"]]
                self._explain(self._function_of(row), row["object"], output, "padding", kept)

    def _function_of(self, row: Document) -> MeasuredFunction:
        if self.has_function_sizes:
            return self._numbered[_number(row["function_index"])]
        key = FunctionKey(_text(row["object"]), _text(row["function"]), 0)
        if key not in self.functions:
            self.functions[key] = MeasuredFunction([key.name])
        return self.functions[key]

    def _explain(self, function: MeasuredFunction, owner: str, output: str, cause: str, size: int) -> None:
        """What no cause explains is the objects' code, so the parts always add up to the size."""
        for parts in (function.parts, self.objects[owner], self.outputs[output]):
            parts[cause] += size
            parts["code"] -= size

    def _add_rest_of_outputs(self, outputs: list[Document]) -> set[str]:
        sizes: Counter[str] = Counter()
        for output in outputs:
            name = _text(output["name"])
            sizes[name] += _number(output["size"])
            self.outputs[name]["islands"] += _number(output.get("island_bytes", 0))
        for name, size in sizes.items():
            self.outputs[name]["other"] = size - self.outputs[name].total()
        return set(sizes)


class Baseline(NamedTuple):
    path: str
    build: Build


def read_baseline(path: str) -> Baseline:
    def refuse(cause: str) -> NoReturn:
        raise error(path, f"cannot be the baseline: {cause}", "make one with --report FILE.json") from None

    try:
        document = json.loads(map_file(path)[:])
    except (ValueError, RecursionError) as cause:
        refuse(f"it is not JSON ({cause})")
    if not isinstance(document, dict) or "version" not in document:
        refuse("it is not the report of a link")
    if document["version"] != VERSION:
        refuse(f"it has version {document['version']!r:.20}, and this release reads version {VERSION}")
    try:
        return Baseline(path, Build(document))
    except KeyError as key:
        refuse(f"it is not the report of a link, or is damaged: {key} is missing")
    except (TypeError, AttributeError, IndexError) as cause:
        refuse(f"the report is damaged: {cause}")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a name, not {value!r:.40}")
    return value


def _number(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise TypeError(f"expected a size or a count, not {value!r:.40}")
    return value
