"""The report's summary, for a terminal."""

from collections.abc import Iterator

from larch_relax.errors import printable
from larch_relax.inspect.report.data import ReportData
from larch_relax.inspect.report.totals import Total

ROWS_SHOWN = 8
SITES_SHOWN = 12
"""A link with no more sites and alignments than this has each one listed."""


def summary(report: ReportData) -> str:
    totals = report.totals
    lines = [f"Relaxation deleted {totals.deleted_bytes:,} bytes.", *_outputs(report)]
    if len(report.site_table.offset) + len(report.paddings.offset) <= SITES_SHOWN:
        lines += _each_site(report)
    lines += _table("By rule", totals.by_rule, len(totals.by_rule))
    lines += _table("By object", totals.by_object, ROWS_SHOWN)
    lines += _table("By function", totals.by_function, ROWS_SHOWN)
    if totals.left_long:
        lines += ["", f"{'sites':>9}  Left long"]
        lines += [
            f"{count:9,}  {reason}: {report.descriptions[reason]}"
            for reason, count in totals.left_long.items()
        ]
    lines += [
        "",
        f"Padding: {totals.padding_kept:,} bytes of NOPs remain, of {totals.padding_reserved:,} reserved.",
    ]
    if dropped := int(report.paddings.dropped.sum()):
        lines.append(f"--drop-padding dropped {dropped:,} of {len(report.paddings.dropped):,} alignments.")
    if report.got_bytes_before:
        lines.append(f"GOT: {report.got_bytes_after:,} bytes remain, of {report.got_bytes_before:,}.")
    if report.far_calls:
        lines.append(
            f"Branch islands: {len(report.island_table.address):,} in {report.island_bytes:,} bytes, "
            f"for {report.far_calls:,} far calls."
        )
    return "\n".join(lines) + "\n"


def _outputs(report: ReportData) -> Iterator[str]:
    yield from ("", f"{'input':>11} {'deleted':>11} {'gaps, stubs':>11} {'output':>11}  Section")
    for output in report.outputs:
        amounts = (output.input_bytes, output.deleted_bytes, output.other_bytes, output.size)
        yield " ".join(f"{amount:11,}" for amount in amounts) + f"  {printable(output.name)}"


def _each_site(report: ReportData) -> list[str]:
    lines = []
    for site in report.sites():
        verdict = " + ".join(filter(None, (site.transition, site.rule))) or f"left long: {site.reason}"
        change = "; ".join(site.before) + (
            "" if site.reason and not site.transition else f"  ->  {'; '.join(site.after) or 'deleted'}"
        )
        lines.append((site.address, f"{verdict} ({printable(site.symbol)}): {change}"))
    paddings = report.paddings
    for address, boundary, reserved, kept in zip(
        paddings.address, paddings.boundary, paddings.reserved, paddings.kept, strict=True
    ):
        lines.append(
            (int(address) % (1 << 64), f"align to {boundary}: kept {kept} of {reserved} bytes of NOPs")
        )
    return ["", *(f"{address:#x}  {text}" for address, text in sorted(lines))] if lines else []


def _table(title: str, totals: list[Total], shown: int) -> Iterator[str]:
    if not totals:
        return
    rest = totals[shown:]
    rows = totals[:shown] + ([_sum(f"({len(rest):,} more)", rest)] if rest else [])
    yield from ("", f"{'sites':>9} {'bytes':>11} {'instructions':>12} {'loads':>7}  {title}")
    for total in (*rows, _sum("total", totals)):
        yield "{1:9,} {2:11,} {3:12,} {4:7,}  {0}".format(printable(total.name), *total[1:])


def _sum(name: str, totals: list[Total]) -> Total:
    return Total(name, *(sum(amounts) for amounts in zip(*(total[1:] for total in totals), strict=True)))
