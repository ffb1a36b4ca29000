"""The report as JSON. Stored reports serve as baselines, so keys are only ever added."""

import json

from larch_relax.columns import rows_of
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.tables import unsigned

VERSION = 1


def figures(report: ReportData) -> dict[str, object]:
    totals = report.totals
    return {
        "deleted_bytes": totals.deleted_bytes,
        "sites": len(report.site_table.offset),
        "alignments": len(report.paddings.offset),
        "alignments_dropped": int(report.paddings.dropped.sum()),
        "padding_reserved": totals.padding_reserved,
        "padding_kept": totals.padding_kept,
        "gap_bytes": int(report.function_table.gap_bytes.sum()),
        "got_bytes_before": report.got_bytes_before,
        "got_bytes_after": report.got_bytes_after,
        "folded_sections": len(report.folded),
        "folded_bytes": report.folded_bytes,
        "far_calls": report.far_calls,
        "islands": len(report.island_table.address),
        "island_bytes": report.island_bytes,
        "left_long": totals.left_long,
    }


def _sections(report: ReportData) -> list[dict[str, object]]:
    maps: list[list[list[int]]] = [[] for _ in report.sections]
    for section, *stretch in rows_of(*report.stretches._replace(address=unsigned(report.stretches.address))):
        maps[section].append(stretch)
    return [section._asdict() | {"map": rows} for section, rows in zip(report.sections, maps, strict=True)]


def as_document(report: ReportData) -> dict[str, object]:
    lists = {name: plain(getattr(report.totals, name)) for name in ("by_rule", "by_object", "by_function")}
    return {
        "version": VERSION,
        "program": report.program,
        "totals": figures(report) | lists,
        "descriptions": report.descriptions,
        "outputs": [output._asdict() for output in report.outputs],
        "objects": report.objects(),
        "functions": report.functions(),
        "sections": _sections(report),
        "sites": [site._asdict() | {"saved": site.saved._asdict()} for site in report.sites()],
        "alignments": [alignment._asdict() for alignment in report.alignments()],
        "islands": [island._asdict() for island in report.islands()],
    }


def plain(value: object) -> object:
    """Named tuples become objects, where `json` would make them arrays."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if hasattr(value, "_asdict"):
        return {name: plain(member) for name, member in value._asdict().items()}
    return value


def dumps(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), check_circular=False)
