"""The report as one page. The data goes in as columns, and the page draws only what is in view."""

import re
from importlib.resources import files

import numpy as np

from larch_relax.columns import Column, column
from larch_relax.errors import printable
from larch_relax.inspect.report.as_json import dumps, figures, plain
from larch_relax.inspect.report.comparison import CAUSES, Comparison
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.paths import short_names
from larch_relax.inspect.report.shares import Shares
from larch_relax.inspect.report.tables import NO_WORD, unsigned
from larch_relax.inspect.report.totals import ALIGNMENT

Columns = dict[str, object]


def to_html(report: ReportData, comparison: Comparison | None) -> str:
    # With no `<` in the data, no name can end the script element or start a comment.
    data = dumps(_PageData(report).describe(comparison)).replace("<", "\\u003c")
    folder = files(__package__)
    return re.sub(
        r"@(DATA|\w+\.\w+)@",
        lambda slot: data if slot[1] == "DATA" else folder.joinpath(slot[1]).read_text("utf-8"),
        folder.joinpath("page.html").read_text("utf-8"),
    )


class _Numbering(dict[str, int]):
    """Names are stored once, and referred to by number."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))


class _PageData:
    """Only sections have whole addresses, as text: a number in JavaScript cannot hold a kernel's."""

    def __init__(self, report: ReportData) -> None:
        self.report, self.symbols = report, _Numbering()
        self.objects = _Numbering((name, number) for number, name in enumerate(report.code_objects))
        self.sections = [*report.sections, *report.folded]
        self.code = np.flatnonzero([section.is_code for section in self.sections])
        self.starts = np.array([section.address for section in self.sections], np.uint64).view(np.int64)

    def describe(self, comparison: Comparison | None) -> Columns:
        report = self.report
        data = {
            "program": report.program and printable(report.program),
            "totals": figures(report) | {"by_rule": [row._asdict() for row in report.rule_rows()]},
            "descriptions": report.descriptions
            | {ALIGNMENT: "delete the NOPs that a boundary does not need"},
            "outputs": [row._asdict() | {"name": printable(row.name)} for row in report.outputs],
            "instructions": ["", *report.instructions.values()],
            "outcomes": [outcome._asdict() for outcome in report.outcomes],
            "sections": self._sections(),
            "functions": self._functions(),
            "sites": self._sites(),
            "paddings": self._paddings(),
            "islands": self._islands(),
            "baseline": comparison and self._comparison(comparison),
        }
        short = short_names(self.objects)
        return data | {
            "objects": _lists(report.object_shares),
            "object_names": [short[path] for path in self.objects],
            "object_paths": [printable(path) for path in self.objects],
            "symbols": [_spellings(report, name) for name in self.symbols],
        }

    def _place(self, sections: Column, addresses: Column) -> Columns:
        return {
            "section": np.searchsorted(self.code, sections).tolist(),
            "at": (addresses - self.starts[sections]).tolist(),
        }

    def _sections(self) -> Columns:
        sections = [self.sections[row] for row in self.code.tolist()]
        return {
            "object": [self.objects[section.object] for section in sections],
            "name": [self._section_name(section.name) for section in sections],
            "output": [self.symbols[section.output] for section in sections],
            "address": [f"{section.address:x}" for section in sections],
            "input_bytes": [section.size_before for section in sections],
        }

    def _section_name(self, name: str) -> list[int]:
        """In two parts, since most of it is often the name of a function, which is stored anyway."""
        head, mangled, rest = name.partition("_Z")
        return [self.symbols[part] for part in (head, mangled + rest) if part]

    def _functions(self) -> Columns:
        table = self.report.function_table
        return (
            self._place(table.section, table.address)
            | _lists(self.report.function_shares)
            | {
                "names": [[self.symbols[name] for name in names] for names in self.report.aliases],
                "folded_into": table.folded_into.tolist(),
            }
        )

    def _sites(self) -> Columns:
        sites, names = self.report.site_table, self.report.names
        words = column([NO_WORD, *self.report.instructions])
        return self._place(sites.section, sites.address) | {
            "symbol": [self.symbols[names[number]] for number in sites.symbol.tolist()],
            "before": np.searchsorted(words, sites.before).ravel().tolist(),
            "after": np.searchsorted(words, sites.after).ravel().tolist(),
            **{
                name: getattr(sites, name).tolist()
                for name in ("offset", "function", "target", "outcome", "excess")
            },
        }

    def _paddings(self) -> Columns:
        paddings = self.report.paddings
        lists = {name: getattr(paddings, name).tolist() for name in ("offset", "reserved", "kept")}
        return lists | {"section": np.searchsorted(self.code, paddings.section).tolist()}

    def _islands(self) -> Columns:
        table = self.report.island_table
        return {
            "address": [f"{address:x}" for address in unsigned(table.address).tolist()],
            "jumps_to": [f"{address:x}" for address in unsigned(table.jumps_to).tolist()],
            "symbol": [self.symbols[self.report.names[number]] for number in table.symbol.tolist()],
            "output": table.output.tolist(),
            "calls": table.calls.tolist(),
        }

    def _comparison(self, comparison: Comparison) -> Columns:
        symbols, objects = self.symbols, self.objects

        def growth(rows: str, names: _Numbering) -> list[list[object]]:
            return [
                [names[name], None if owner is None else objects[owner], *sizes, *causes.values()]
                for name, owner, *sizes, causes in getattr(comparison, rows)
            ]

        plain_members = ("has_function_sizes", "code", "data", "got", "saved_by_rule", "left_long")
        return {name: plain(getattr(comparison, name)) for name in plain_members} | {
            "path": printable(comparison.path),
            "causes": CAUSES,
            "by_output": growth("by_output", symbols),
            "by_object": growth("by_object", objects),
            "by_function": growth("by_function", symbols),
            "lengthened": [
                [objects[row.object], symbols[row.function], symbols[row.symbol], row.reason, row.sites]
                for row in comparison.lengthened
            ],
        }


def _lists(shares: Shares) -> Columns:
    return {name: amounts.tolist() for name, amounts in shares._asdict().items()}


def _spellings(report: ReportData, symbol: str) -> str | list[str]:
    """A C++ name is found by either."""
    shown, raw = report.spell(symbol), printable(symbol)
    return raw if shown == raw else [shown, raw]
