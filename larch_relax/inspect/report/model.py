"""The report of one link, as the API gives it: its data, and the three formats."""

from larch_relax.inspect.report import as_html, as_json, as_text
from larch_relax.inspect.report.data import ReportData


class Report(ReportData):
    def summary(self) -> str:
        return as_text.summary(self)

    def to_json(self) -> str:
        return as_json.to_json(self)

    def to_html(self) -> str:
        return as_html.to_html(self)
