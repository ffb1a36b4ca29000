"""`larch-relax check`."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from larch_relax.cli.output import counted, emit_lines
from larch_relax.errors import printable
from larch_relax.objects.findings import Finding

if TYPE_CHECKING:
    from larch_relax.inspect.linked.results import LinkCheck

JSON_VERSION = 1
SHOWN_OF_A_KIND = 20


@click.command("check")
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
@click.option(
    "--linked", "executable", metavar="EXE", type=click.Path(readable=False),
    help="Verify this output of any linker against the objects, which may be only some of its inputs.",
)  # fmt: skip
@click.option(
    "--for", "peer", type=click.Choice(["gnu", "lld", "mold"], case_sensitive=False),
    help="Also report what this linker will refuse or get wrong.",
)  # fmt: skip
@click.option("--drop-padding", is_flag=True, help="EXE was linked with --drop-padding.")
@click.option("--all", "show_all", is_flag=True, help=f"Show more than {SHOWN_OF_A_KIND} findings of a kind.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON.")
def command(
    files: tuple[str, ...],
    executable: str | None,
    peer: str | None,
    drop_padding: bool,
    show_all: bool,
    as_json: bool,
) -> None:
    """Find hazards of relaxation in objects and archives, or verify a finished link.

    Exits with 0 if all is well, and 1 if there are findings.
    """
    from larch_relax.inspect import api

    if executable and peer:
        raise click.UsageError("--for predicts a link and --linked verifies one; give only one of them")
    if drop_padding and not executable:
        raise click.UsageError("--drop-padding describes a finished link, so it needs --linked")
    link = None if executable is None else api.check_linked(executable, files, drop_padding=drop_padding)
    findings = link.findings if link else api.check(files, peer=peer)
    if as_json:
        emit_lines([json.dumps(check_document(findings, link), indent=2)])
    else:
        emit_lines(finding_lines(findings, show_all))
        emit_lines(_coverage_lines(link) if link else ())
        emit_lines([counted(len(findings), "finding") if findings else "No findings"])
    click.get_current_context().exit(1 if findings else 0)


def check_document(findings: list[Finding], link: "LinkCheck | None") -> dict[str, object]:
    document: dict[str, object] = {"version": JSON_VERSION, "findings": [row._asdict() for row in findings]}
    if link:
        document |= {
            "objects": link.objects,
            "unused_members": link.unused_members,
            "verified": link.verified._asdict(),
            "unverified": [row._asdict() for row in link.unverified],
            "tables": link.tables,
            "warnings": [row._asdict() for row in link.warnings],
        }
    return document


def finding_lines(findings: list[Finding], show_all: bool, hint: str = "--all shows them") -> Iterator[str]:
    seen: Counter[str] = Counter()
    for finding in findings:
        seen[finding.kind] += 1
        if show_all or seen[finding.kind] <= SHOWN_OF_A_KIND:
            yield str(finding)
    for kind, count in seen.items():
        if count > SHOWN_OF_A_KIND and not show_all:
            yield f"... and {count - SHOWN_OF_A_KIND:,} more [{kind}]; {hint}"


def _coverage_lines(link: "LinkCheck") -> Iterator[str]:
    verified = link.verified
    yield (
        f"Verified {counted(verified.bytes, 'byte')} in {counted(verified.sections, 'section')} "
        f"of {counted(link.objects, 'object')}: {counted(verified.references, 'reference')}, "
        f"{counted(verified.boundaries, 'boundary', 'boundaries')}, "
        f"{counted(verified.shortened, 'shortened sequence')}"
    )
    if link.tables:
        yield f"Checked the linker's tables: {', '.join(link.tables)}"
    yield from (f"Warning: {warning}" for warning in link.warnings)
    if link.unverified or link.unused_members:
        yield "Not verified:"
    for row in link.unverified:
        amounts = [
            counted(count, unit)
            for count, unit in ((row.bytes, "byte"), (row.references, "reference"))
            if count
        ]
        yield f"  {' and '.join(amounts) or 'some objects'}: {row.reason}"
        yield f"    such as {printable(row.examples[0])}"
    if link.unused_members:
        yield f"  {counted(link.unused_members, 'archive member')}: no sign of being in the link"
