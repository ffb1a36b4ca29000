"""The report as JSON."""

import json

from larch_relax.columns import rows_of
from larch_relax.inspect.report.model import Report
from larch_relax.inspect.report.tables import unsigned

VERSION = 1


def totals_as_dict(report: Report) -> dict[str, object]:
    totals = report.totals
    lists = {"by_rule": totals.by_rule, "by_object": totals.by_object, "by_function": totals.by_function}
    return {
        "deleted_bytes": totals.deleted_bytes,
        "padding_reserved": totals.padding_reserved,
        "padding_kept": totals.padding_kept,
        "got_bytes_before": report.got_bytes_before,
        "got_bytes_after": report.got_bytes_after,
        "left_long": totals.left_long,
    } | {name: [total._asdict() for total in rows] for name, rows in lists.items()}


def to_json(report: Report) -> str:
    stretches, paddings = report.stretches, report.paddings
    maps: list[list[list[int]]] = [[] for _ in report.sections]
    for section, *stretch in rows_of(*stretches._replace(address=unsigned(stretches.address))):
        maps[section].append(stretch)
    alignments = [
        {"object": report.sections[section].object, "section": report.sections[section].name}
        | dict(zip(paddings._fields[1:], (offset, address, report.names[function], *amounts), strict=True))
        for section, offset, address, function, *amounts in rows_of(
            *paddings._replace(address=unsigned(paddings.address))
        )
    ]
    document = {
        "version": VERSION,
        "totals": totals_as_dict(report),
        "descriptions": report.descriptions,
        "outputs": [output._asdict() for output in report.outputs],
        "sections": [
            section._asdict() | {"map": rows} for section, rows in zip(report.sections, maps, strict=True)
        ],
        "sites": [site._asdict() | {"saved": site.saved._asdict()} for site in report.sites()],
        "alignments": alignments,
    }
    return json.dumps(document, separators=(",", ":"), check_circular=False) + "\n"
