"""The passes only read what earlier ones made, and --stats times them."""

import re

import numpy as np
import pytest

import larch_relax
from larch_relax.columns import Lists
from larch_relax.linker import api
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.passes.match import Matching
from larch_relax.linker.passes.output_sections import OutputSections
from larch_relax.linker.stats import PassTimer
from larch_relax.strings import Strings
from tests.linker.linking import START, link, obj

PROGRAM = f"""{START}.cfi_startproc
    la.pcrel $a0, text
    la.got $a1, shared
    la.pcrel $a1, variable
    call36 function
    .p2align 4
    la.tls.ie $a2, counter
    .cfi_endproc
    .comm shared, 8
    .section .rodata.str1.1,"aMS",@progbits,1
    text: .string "text"
    .section .tdata,"awT"
    counter: .word 1
    .section .ctors,"aw"
    .dword _start, function
    .section .text.inline,"axG",@progbits,inline,comdat
    .weak inline
    inline: ret
    .section .debug_info
    .dword .text + 8, _end"""
LIBRARY = """.globl function, variable
    .type function, @function
    function: ret
    .data
    .type variable, @object
    .size variable, 4
    variable: .word 1"""


def freeze(value):
    """The output buffer is the one thing that several passes fill."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, InputSections | Strings | Lists | Matching | OutputSections):
        freeze(vars(value))
    elif isinstance(value, dict | list | tuple) and not isinstance(value, OutputBuffer):
        for member in value.values() if isinstance(value, dict) else value:
            freeze(member)


class FreezingTimer(PassTimer):
    def __call__(self, work, *arguments):
        result = super().__call__(work, *arguments)
        freeze(result)
        return result


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-pie -z pack-relative-relocs",
        "--gc-sections --eh-frame-hdr -q --build-id",
        "-r -d",
        "--icf=safe --drop-padding",
    ],
)
def test_no_pass_changes_an_earlier_result(options, monkeypatch):
    library = obj(LIBRARY) if "-r" in options.split() else link(LIBRARY, options="-shared").image
    inputs = [obj(PROGRAM), library]
    expected = larch_relax.link(inputs, options=options.split()).image
    monkeypatch.setattr(api, "PassTimer", FreezingTimer)
    assert larch_relax.link(inputs, options=options.split()).image == expected


def test_stats_lists_the_passes_in_order():
    listing = link(START + "ret", options="--stats --gc-sections").result.listing
    times = {name: float(time) for time, name in re.findall(r"([\d.]+) ms  (\w+)", listing)}
    named = [
        "load_inputs",
        "resolve_symbols",
        "gc_sections",
        "relax_and_lay_out",
        "write_executable",
        "total",
    ]
    assert [name for name in times if name in named] == named
    assert times.pop("total") == pytest.approx(sum(times.values()), abs=0.5)
