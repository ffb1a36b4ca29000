"""The report as one page. The data goes in as columns, and the page draws only what is in view."""

import json
from importlib.resources import files

import numpy as np

from larch_relax.errors import printable
from larch_relax.inspect.report.as_json import totals_as_dict
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.tables import NO_WORD, InputSection, PaddingTable, SiteTable, unsigned


def _lists(table: SiteTable | PaddingTable, *members: str) -> dict[str, object]:
    return {name: getattr(table, name).tolist() for name in members}


def _sites(report: ReportData) -> dict[str, object]:
    sites, words = report.site_table, np.array([NO_WORD, *report.instructions])
    return _lists(sites, "section", "offset", "function", "symbol", "outcome", "excess") | {
        "before": np.searchsorted(words, sites.before).ravel().tolist(),
        "after": np.searchsorted(words, sites.after).ravel().tolist(),
        # As text, since a number in JavaScript cannot hold a kernel's address.
        "address": [f"{address:x}" for address in unsigned(sites.address).tolist()],
    }


def to_html(report: ReportData) -> str:
    objects: dict[str, int] = {}

    def section_row(section: InputSection) -> list[object]:
        number = objects.setdefault(section.object, len(objects))
        return [number, printable(section.name), section.output, section.size_before, section.size_after]

    data = {
        "totals": totals_as_dict(report),
        "descriptions": report.descriptions,
        "outputs": [output._asdict() for output in report.outputs],
        "sections": [section_row(section) if section.is_code else None for section in report.sections],
        "objects": [printable(name) for name in objects],
        "names": [printable(name) for name in report.names],
        "instructions": ["", *report.instructions.values()],
        "outcomes": [outcome._asdict() for outcome in report.outcomes],
        "sites": _sites(report),
        "paddings": _lists(report.paddings, "section", "offset", "reserved", "kept"),
    }
    # With no `<` in the data, no name can end the script element or start a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return files(__package__).joinpath("page.html").read_text("utf-8").replace("@DATA@", text)
