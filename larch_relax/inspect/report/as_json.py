"""The report as JSON."""

import json
from collections.abc import Iterator

from larch_relax.columns import rows_of
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.tables import unsigned

VERSION = 1


def totals_as_dict(report: ReportData) -> dict[str, object]:
    totals = report.totals
    lists = {"by_rule": totals.by_rule, "by_object": totals.by_object, "by_function": totals.by_function}
    return {
        "deleted_bytes": totals.deleted_bytes,
        "padding_reserved": totals.padding_reserved,
        "padding_kept": totals.padding_kept,
        "got_bytes_before": report.got_bytes_before,
        "got_bytes_after": report.got_bytes_after,
        "far_calls": report.far_calls,
        "islands": len(report.island_table.address),
        "island_bytes": report.island_bytes,
        "left_long": totals.left_long,
    } | {name: [total._asdict() for total in rows] for name, rows in lists.items()}


def _sections(report: ReportData) -> list[dict[str, object]]:
    maps: list[list[list[int]]] = [[] for _ in report.sections]
    for section, *stretch in rows_of(*report.stretches._replace(address=unsigned(report.stretches.address))):
        maps[section].append(stretch)
    return [section._asdict() | {"map": rows} for section, rows in zip(report.sections, maps, strict=True)]


def _alignments(report: ReportData) -> Iterator[dict[str, object]]:
    table = report.paddings._replace(address=unsigned(report.paddings.address))
    for row in rows_of(*table):
        members = dict(zip(table._fields, row, strict=True))
        section, function = report.sections[members["section"]], report.names[members["function"]]
        yield {"object": section.object} | members | {"section": section.name, "function": function}


def to_json(report: ReportData) -> str:
    document = {
        "version": VERSION,
        "totals": totals_as_dict(report),
        "descriptions": report.descriptions,
        "outputs": [output._asdict() for output in report.outputs],
        "sections": _sections(report),
        "sites": [site._asdict() | {"saved": site.saved._asdict()} for site in report.sites()],
        "alignments": list(_alignments(report)),
        "islands": [island._asdict() for island in report.islands()],
    }
    return json.dumps(document, separators=(",", ":"), check_circular=False) + "\n"
