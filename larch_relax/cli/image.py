"""`larch-relax image`."""

from typing import Any

import click

from larch_relax.cli.output import emit
from larch_relax.files import write_file
from larch_relax.images.options import DEFAULT_MAX_GAP, FORMATS, Format, ImageOptions


def _number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number such as 4096 or 0x1000") from None


# fmt: off
@click.command("image")
@click.argument("program", type=click.Path(readable=False))
@click.option("-O", "--output-target", "format", required=True,
              type=click.Choice(FORMATS, case_sensitive=False), help="The format to write.")
@click.option("-o", "--output", required=True, type=click.Path(readable=False, allow_dash=True),
              help="The file to write, or - for standard output.")
@click.option("-j", "--only-section", "only", multiple=True, metavar="NAME",
              help="Take only this section; * and ? match.")
@click.option("-R", "--remove-section", "remove", multiple=True, metavar="NAME",
              help="Leave this section out.")
@click.option("-w", "--word-bytes", "--verilog-data-width", type=_number, metavar="BYTES",
              help="The width of the memory. Default: 4, but 1 for verilog.")
@click.option("--gap-fill", type=_number, metavar="BYTE", help="Fill gaps and padding with this byte.")
@click.option("--pad-from", type=_number, metavar="ADDRESS", help="Start the image at this address.")
@click.option("--pad-to", type=_number, metavar="ADDRESS", help="Pad the image up to this address.")
@click.option("--change-addresses", "--adjust-vma", type=_number, default="0", metavar="AMOUNT",
              help="First add this to every address.")
@click.option("--max-gap", type=_number, default=str(DEFAULT_MAX_GAP), metavar="BYTES",
              help="Allow gaps this long in an image that is mostly gaps. Default: 1 MiB.")
# Makefiles pass these to objcopy. No image has symbols or debug information.
@click.option("-S", "--strip-all", "-g", "--strip-debug", is_flag=True, hidden=True, expose_value=False)
def command(program: str, format: Format, output: str, **options: Any) -> None:
    # fmt: on
    """Cut a memory image from a linked file, for a ROM, a simulator or an FPGA."""
    from larch_relax.images.api import image

    try:
        ImageOptions(format, **{name: options[name] for name in ImageOptions._fields[1:]}).validate()
    except ValueError as cause:
        raise click.UsageError(str(cause)) from None
    result = image(program, format, **options)
    for warning in result.warnings:
        click.echo(warning, err=True)
    if output == "-":
        emit([result.data])
    else:
        write_file(output, [result.data])
