"""The report as one page. The data goes in as columns, and the page draws only what is in view."""

import json
from importlib.resources import files

import numpy as np

from larch_relax.errors import printable
from larch_relax.inspect.report.as_json import totals_as_dict
from larch_relax.inspect.report.model import Report
from larch_relax.inspect.report.tables import NO_WORD, unsigned


def to_html(report: Report) -> str:
    sites, paddings = report.site_table, report.paddings
    words = np.array([NO_WORD, *report.instructions])
    objects = {
        name: number for number, name in enumerate(dict.fromkeys(item.object for item in report.sections))
    }
    data = {
        "totals": totals_as_dict(report),
        "descriptions": report.descriptions,
        "outputs": [output._replace(address=0)._asdict() for output in report.outputs],
        "objects": [printable(name) for name in objects],
        "sections": [
            [objects[item.object], printable(item.name), item.output, item.size_before, item.size_after]
            if item.is_code
            else None
            for item in report.sections
        ],
        "names": [printable(name) for name in report.names],
        "instructions": ["", *report.instructions.values()],
        "outcomes": [outcome._asdict() for outcome in report.outcomes],
        "sites": {
            name: getattr(sites, name).tolist()
            for name in ("section", "offset", "function", "symbol", "outcome", "excess")
        }
        | {
            name: np.searchsorted(words, getattr(sites, name)).ravel().tolist()
            for name in ("before", "after")
        }
        # As text, since a number in JavaScript cannot hold a kernel's address.
        | {"address": [f"{address:x}" for address in unsigned(sites.address).tolist()]},
        "paddings": {
            name: getattr(paddings, name).tolist() for name in ("section", "offset", "reserved", "kept")
        },
    }
    # With no `<` in the data, no name can end the script element or start a comment.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return files(__package__).joinpath("page.html").read_text("utf-8").replace("@DATA@", text)
