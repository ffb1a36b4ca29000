"""Completing the options with what only the inputs can say."""

import os
from copy import copy

from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.linker.input.loader import Inputs
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options


def complete_options(given: Options, inputs: Inputs, sections: InputSections) -> Options:
    options, script = copy(given), inputs.script
    vars(options).update(script.settings)
    if options.inhibit_common and not options.shared:
        raise error("", "INHIBIT_COMMON_ALLOCATION needs -shared, or nothing would define the common symbols")
    options.bits = inputs.layouts.bits
    if given.output is None:
        options.output = script.output or given.default_output
    options.output_format = given.output_format or script.output_format
    if script.replaces_default and script.target == "binary":
        options.output_format = options.output_format or script.target
    options.entry = given.entry or script.entry
    options.is_dynamic = given.position_independent or bool(inputs.libraries)
    if given.no_interpreter and not (options.is_dynamic or given.relocatable):
        options.is_dynamic = options.only_exports = given.export_dynamic or given.has_export_lists
    options.run_paths = given.run_paths or list(filter(None, [os.environ.get("LD_RUN_PATH")]))
    options.map_file = given.map_file and _map_path(given.map_file, options.output or "a.out")
    if not given.section_headers:
        options.strip_all = options.strip_debug = True
    options.has_layout_script = script.replaces_default
    if given.executable_stack is None and len(notes := sections.ids_named(b".note.GNU-stack")):
        options.executable_stack = bool((sections.flags[notes] & elf.SHF_EXECINSTR).any())
    return options


def _map_path(given: str, output: str) -> str:
    before, percent, after = given.partition("%")
    if percent:
        return before + output + (after or ".map")
    return os.path.join(given, os.path.basename(output) + ".map") if os.path.isdir(given) else given
