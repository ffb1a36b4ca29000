"""Verifying a link from its inputs: which objects to compare, and what is left out."""

from functools import partial
from itertools import filterfalse

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import raise_any
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.inputs import LinkInputs, has_lto_code
from larch_relax.inspect.linked.prepared import PreparedObjects
from larch_relax.inspect.linked.results import LinkCheck, Unverified
from larch_relax.inspect.linked.symbol_map import defined_names
from larch_relax.inspect.linked.tables.relro import LOST_RELRO
from larch_relax.inspect.linked.verify import verify
from larch_relax.objects.findings import Finding
from larch_relax.tuples import NamedTuple

NOTHING_VERIFIED = "nothing-verified"
_LTO_REASON = "link-time optimisation replaced their code, or may have"
_LTO_SOURCES = {b"<artificial>", b"ld-temp.o"}
"""What GCC and LLVM give as the source file of the code that they generate in a link."""


class LinkOptions(NamedTuple):
    """What the command line shows, where that is known."""

    has_plugin: bool = False
    has_layout_script: bool = False
    has_subalign: bool = False
    drop_padding: bool = False

    def asks_for(self, finding: Finding) -> bool:
        """Whether this is the script's doing, and not the linker's."""
        is_section_start = finding.kind == "broken-boundary" and finding.offset == 0
        return (self.has_layout_script and finding.kind == LOST_RELRO) or (
            self.has_subalign and is_section_start
        )


class Verifier:
    """Without `strict`, an input that cannot be read is only left unverified."""

    def __init__(self, inputs: LinkInputs, options: LinkOptions, *, strict: bool) -> None:
        self.inputs = inputs
        self.strict = strict
        self.options = options
        self.uses_lto = options.has_plugin
        self._prepared: PreparedObjects | None = None

    def prepare(self) -> PreparedObjects:
        """Does the part that needs no output. Calling it beforehand is optional."""
        self.inputs.select_members()
        raise_any(self.inputs.failures if self.strict else [])
        files = [file for file in self.inputs.objects if not (self.uses_lto and has_lto_code(file))]
        if self._prepared is None or self._prepared.objects.files != files:
            self._prepared = PreparedObjects(files)
        return self._prepared

    def verify(self, output: ElfFile, unstripped: ElfFile | None = None) -> LinkCheck:
        image, inputs = Image(output, unstripped), self.inputs
        # Once the members are prepared, a static with the name of some member is no reason to start again.
        global_names = defined_names(image, statics=False)
        inputs.select_members(global_names if self._prepared else defined_names(image, statics=True))
        linked = inputs.sole_definers(set(global_names) - image.copies.keys())
        self.uses_lto |= not _LTO_SOURCES.isdisjoint(image.symbols.names(image.symbols.type == elf.STT_FILE))
        prepared = self.prepare()
        prepared.objects.in_archive &= np.array([file not in linked for file in prepared.objects.files], bool)
        check = partial(verify, image, drop_padding=self.options.drop_padding)
        result = check(prepared, inputs.libraries, has_all_objects=inputs.has_all_objects)
        fat = [file for file in inputs.objects if has_lto_code(file)]
        if not self.uses_lto and {file.name for file in fat} & {finding.file for finding in result.findings}:
            self.uses_lto = True
            result = check(self.prepare(), inputs.libraries, has_all_objects=False)

        skipped = fat if self.uses_lto else []
        if names := [*(file.name for file in skipped), *inputs.bitcode]:
            size = sum(
                int(np.sum(file.sections.size[file.sections.flagged(elf.SHF_ALLOC)])) for file in skipped
            )
            result.unverified.append(Unverified(_LTO_REASON, size, 0, tuple(names[:3])))
        elif not result.verified.sections and not result.findings:
            message = "no section of the objects was found in it; is it stripped, or linked from other files?"
            result.findings.append(image.finding(NOTHING_VERIFIED, 0, message))
        if inputs.failures:
            examples = tuple(f"{failure.place}: {failure.message}" for failure in inputs.failures[:3])
            result.unverified.append(Unverified("inputs that could not be read", 0, 0, examples))
        return result._replace(
            findings=list(filterfalse(self.options.asks_for, result.findings)),
            warnings=(*result.warnings, *filter(self.options.asks_for, result.findings)),
            unused_members=result.unused_members + inputs.unread_members,
        )
