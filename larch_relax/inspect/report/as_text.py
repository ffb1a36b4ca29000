"""The report's summary, for a terminal."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from larch_relax.columns import Column
from larch_relax.errors import printable
from larch_relax.inspect.report.comparison import CAUSES, Comparison, Count, Growth
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.paths import short_names
from larch_relax.inspect.report.shares import Shares
from larch_relax.inspect.report.tables import unsigned

ROWS_SHOWN = 8
SITES_SHOWN = 12
"""A link with no more sites and alignments than this has each one listed."""
Row = tuple[Sequence[int | str], str]
"""Amounts, and what they are of. The name comes last, so that a long one moves no column."""


def summary(report: ReportData, comparison: Comparison | None) -> str:
    objects = short_names(report.code_objects)

    def object_name(row: int) -> str:
        return objects[report.code_objects[row]]

    def function_name(row: int) -> str:
        return f"{report.spell(report.aliases[row][0])} in {object_name(report.function_objects[row])}"

    lines = [f"Relaxation deleted {report.totals.deleted_bytes:,} bytes.", _site_counts(report)]
    lines += _table(
        ["input", "deleted", "gaps, stubs", "output"],
        "Section",
        [
            ((row.input_bytes, row.deleted_bytes, row.other_bytes, row.size), printable(row.name))
            for row in report.outputs
        ],
    )
    if len(report.site_table.offset) + len(report.paddings.offset) <= SITES_SHOWN:
        lines += _each_site(report)
    lines += _by_rule(report)
    lines += _by_savings("By object", report.object_shares, object_name)
    lines += _by_savings("By function", report.function_shares, function_name)
    lines += _by_padding("Most padding, by object", report.object_shares, object_name)
    lines += _by_padding("Most padding, by function", report.function_shares, function_name)
    left_long = report.totals.left_long.items()
    lines += _table(
        ["sites"], "Left long", [([count], f"{why}: {report.descriptions[why]}") for why, count in left_long]
    )
    lines += _nearest_misses(report, function_name)
    lines += ["", *_figures(report), *(_changes(report, comparison) if comparison else ())]
    return "\n".join(lines) + "\n"


def _site_counts(report: ReportData) -> str:
    sites, long = len(report.site_table.offset), sum(report.totals.left_long.values())
    return (
        f"Sites in {printable(report.program or 'the program')}: {sites:,}, of which {sites - long:,} "
        f"relaxed and {long:,} left long. Alignments: {len(report.paddings.offset):,}."
    )


def _figures(report: ReportData) -> Iterator[str]:
    totals, dropped = report.totals, report.paddings.dropped
    yield f"Padding: {totals.padding_kept:,} bytes of NOPs remain, of {totals.padding_reserved:,} reserved."
    if dropped.any():
        yield f"--drop-padding dropped {dropped.sum():,} of {len(dropped):,} alignments."
    if report.folded:
        yield f"--icf folded {len(report.folded):,} sections, with {report.folded_bytes:,} bytes of code."
    if report.got_bytes_before:
        yield f"GOT: {report.got_bytes_after:,} bytes remain, of {report.got_bytes_before:,}."
    if report.far_calls:
        yield (
            f"Branch islands: {len(report.island_table.address):,} in {report.island_bytes:,} bytes, "
            f"for {report.far_calls:,} far calls."
        )


def _each_site(report: ReportData) -> list[str]:
    lines = []
    for site in report.sites():
        parts = (site.transition, site.rule, site.reason and f"left long: {site.reason}")
        change = "; ".join(site.before) + (
            "" if site.reason and not site.transition else f"  ->  {'; '.join(site.after) or 'deleted'}"
        )
        lines.append(
            (site.address, f"{' + '.join(filter(None, parts))} ({report.spell(site.symbol)}): {change}")
        )
    for row in report.alignments():
        result = "dropped all" if row.dropped else f"kept {row.kept}"
        lines.append((row.address, f"align to {row.boundary}: {result} of {row.reserved} bytes of NOPs"))
    return ["", *(f"{address:#x}  {text}" for address, text in sorted(lines))] if lines else []


def _by_rule(report: ReportData) -> list[str]:
    rules = report.rule_rows()
    rows: list[Row] = [(rule[1:], rule.name) for rule in rules]
    if rules:
        rows.append((np.sum([rule[1:] for rule in rules], axis=0).tolist(), "total"))
    return _table(["sites", "alignments", "bytes saved", "instructions", "loads"], "By rule", rows)


def _by_savings(title: str, shares: Shares, name_of: Callable[[int], str]) -> list[str]:
    amounts = {"sites": shares.sites, "bytes saved": shares.saved_bytes, "NOPs kept": shares.padding_kept}
    return _ranking(title, amounts | {"size": shares.size}, shares.saved_bytes, name_of)


def _by_padding(title: str, shares: Shares, name_of: Callable[[int], str]) -> list[str]:
    if len(shares.size) <= ROWS_SHOWN and not shares.gap_bytes.any():
        return []  # The table of savings has said it all.
    amounts = {"NOPs kept": shares.padding_kept, "gaps": shares.gap_bytes, "size": shares.size}
    return _ranking(title, amounts, shares.padding_kept + shares.gap_bytes, name_of)


def _ranking(
    title: str, amounts: dict[str, Column], rank: Column, name_of: Callable[[int], str]
) -> list[str]:
    if not rank.any():
        return []
    table, order = np.column_stack(list(amounts.values())), np.argsort(-rank, kind="stable")
    rows: list[Row] = [(table[row].tolist(), name_of(row)) for row in order[:ROWS_SHOWN].tolist()]
    if len(rest := order[ROWS_SHOWN:]):
        rows.append((table[rest].sum(0).tolist(), f"({len(rest):,} more)"))
    return _table(list(amounts), title, [*rows, (table.sum(0).tolist(), "total")])


def _nearest_misses(report: ReportData, function_name: Callable[[int], str]) -> list[str]:
    sites, missed = report.site_table, np.flatnonzero(report.site_table.excess)
    rows: list[Row] = [
        (
            [int(sites.excess[row]), f"{unsigned(sites.address)[row]:#x}"],
            f"{report.spell(report.names[sites.symbol[row]])}, from {function_name(sites.function[row])}",
        )
        for row in missed[np.argsort(sites.excess[missed], kind="stable")[:ROWS_SHOWN]]
    ]
    return _table(["bytes too far", "address"], "Nearest misses", rows)


def _changes(report: ReportData, comparison: Comparison) -> Iterator[str]:
    code, data, got = comparison.code, comparison.data, comparison.got
    yield from ("", f"Since {printable(comparison.path)}:")
    for title, before, after in (("Code", *code[2:4]), ("Data", *data[2:4]), got):
        yield f"{title}: {before:,} -> {after:,} bytes ({_signed((after or 0) - (before or 0))})"
    causes: list[Row] = [
        ([_signed(size)], f"{cause}: {CAUSES[cause]}") for cause, size in code.causes.items() if size
    ]
    yield from _table(["bytes"], "Why the code changed", causes)

    paths = [row.name for row in comparison.by_object] + [row.object for row in comparison.lengthened]
    objects = short_names(paths + [row.object for row in comparison.by_function if row.object is not None])
    yield from _growth("Change by section", comparison.by_output, lambda row: printable(row.name))
    yield from _growth("Change by object", comparison.by_object, lambda row: objects[row.name])
    yield from _growth(
        "Change by function",
        comparison.by_function,
        lambda row: f"{report.spell(row.name)} in {objects[row.object or '']}",
    )
    if comparison.by_function and not comparison.has_function_sizes:
        yield "The baseline has no sizes of functions, so that table leaves out changes to their code."
    yield from _counts("Bytes saved, by rule", comparison.saved_by_rule)
    yield from _counts("Sites left long", comparison.left_long)
    lengthened: list[Row] = [
        ([sites], f"{reason}: {report.spell(symbol)}, from {report.spell(function)} in {objects[owner]}")
        for owner, function, symbol, reason, sites in comparison.lengthened[:ROWS_SHOWN]
    ]
    if rest := comparison.lengthened[ROWS_SHOWN:]:
        lengthened.append(([sum(row.sites for row in rest)], f"({len(rest):,} more)"))
    yield from _table(["sites"], "Short before, and now long", [(n, printable(s)) for n, s in lengthened])


def _growth(title: str, changes: list[Growth], name_of: Callable[[Growth], str]) -> list[str]:
    """The largest changes either way, with a column for each cause that has a part in them."""
    causes = [cause for cause in CAUSES if any(row.causes[cause] for row in changes)]

    def sums(rows: list[Growth]) -> list[str]:
        parts = [sum(row.causes[cause] for row in rows) for cause in causes]
        return [_signed(amount) for amount in (sum(parts), *parts)]

    by_size = sorted(changes, key=lambda row: -abs(row.change))
    rows: list[Row] = [
        ([*("-" if size is None else size for size in (row.before, row.after)), *sums([row])], name_of(row))
        for row in sorted(by_size[:ROWS_SHOWN], key=lambda row: -row.change)
    ]
    if rest := by_size[ROWS_SHOWN:]:
        rows.append((["", "", *sums(rest)], f"({len(rest):,} more)"))
    if len(rows) > 1:
        rows.append((["", "", *sums(changes)], "total"))
    return _table(["before", "after", "change", *causes], title, rows)


def _counts(title: str, counts: list[Count]) -> list[str]:
    rows: list[Row] = [([old, new, _signed(new - old)], printable(name)) for name, old, new in counts]
    return _table(["before", "after", "change"], title, rows)


def _signed(amount: int) -> str:
    return f"{amount:+,}" if amount else "0"


def _table(headings: list[str], title: str, rows: list[Row]) -> list[str]:
    if not rows:
        return []
    cells = [headings, *([cell if isinstance(cell, str) else f"{cell:,}" for cell in row] for row, _ in rows)]
    widths = [max(7, *map(len, texts)) + 2 for texts in zip(*cells, strict=True)]
    names = [title, *(name for _, name in rows)]
    lines = (
        "".join(map(str.rjust, row, widths)) + f"  {name}" for row, name in zip(cells, names, strict=True)
    )
    return ["", *lines]
