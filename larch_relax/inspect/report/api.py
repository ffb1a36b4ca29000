"""The report of one link, as the API gives it: its data, and the three formats."""

from dataclasses import dataclass
from functools import cached_property

from larch_relax.inspect.report import as_html, as_json, as_text
from larch_relax.inspect.report.baseline import Baseline, Build
from larch_relax.inspect.report.comparison import Comparison, compare
from larch_relax.inspect.report.data import ReportData


@dataclass(frozen=True)
class Report(ReportData):
    baseline: Baseline | None = None

    @cached_property
    def comparison(self) -> Comparison | None:
        """With the build that --report-baseline names."""
        if self.baseline is None:
            return None
        merge = not self.baseline.build.has_function_sizes
        return compare(self.baseline, Build(self._document, merge_namesakes=merge))

    @cached_property
    def _document(self) -> dict[str, object]:
        return as_json.as_document(self)

    def summary(self) -> str:
        return as_text.summary(self, self.comparison)

    def to_json(self) -> str:
        added = {"baseline": as_json.plain(self.comparison)} if self.comparison else {}
        return as_json.dumps(self._document | added) + "\n"

    def to_html(self) -> str:
        return as_html.to_html(self, self.comparison)
