"""Completing the options with what only the inputs can say."""

from copy import copy

from larch_relax.elf import constants as elf
from larch_relax.linker.input.loader import Inputs
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options


def complete_options(given: Options, inputs: Inputs, sections: InputSections) -> Options:
    options, script = copy(given), inputs.script
    options.bits = inputs.layouts.bits
    if given.output is None:
        options.output = script.output or given.default_output
    options.output_format = given.output_format or script.output_format
    options.entry = given.entry or script.entry
    options.is_dynamic = given.position_independent or bool(inputs.libraries)
    options.has_layout_script = script.replaces_default
    if given.executable_stack is None and (notes := sections.by_name.get(b".note.GNU-stack")):
        options.executable_stack = bool((sections.flags[notes] & elf.SHF_EXECINSTR).any())
    return options
