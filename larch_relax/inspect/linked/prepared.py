"""All that can be worked out from the objects alone, and so while the linker is still running."""

from collections.abc import Sequence

from larch_relax.elf.reader import ElfFile
from larch_relax.inspect.linked.locate.eh_frame import InputFrames
from larch_relax.inspect.linked.locate.liveness import contested_sections
from larch_relax.inspect.linked.locate.walk import Template
from larch_relax.inspect.linked.references import list_references
from larch_relax.objects.branches import fixed_branches
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import find_chains
from larch_relax.objects.sites import find_sites


class PreparedObjects:
    def __init__(self, files: Sequence[ElfFile]) -> None:
        self.objects = objects = Objects(files)
        objects.refuse_out_of_bounds()
        self.sites = find_sites(objects)
        self.template = Template(objects, self.sites)
        self.frames = InputFrames(objects)
        self.contested = contested_sections(objects)
        self.fixed_branches = fixed_branches(objects, self.sites)
        self.chains = find_chains(objects)
        self.references = list_references(objects, self.chains, self.frames.owners)
        _ = objects.all_target_places
