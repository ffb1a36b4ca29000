"""Cold links of inputs that are large in one way each, against lld."""

import hashlib
import inspect
import shutil
import statistics
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import more_shape_inputs as more
from benchmarks import shape_inputs as inputs
from benchmarks.bench import OURS
from benchmarks.build_corpus import MARKER
from benchmarks.tables import print_costs, ratio
from benchmarks.targets import Target


class Shape(NamedTuple):
    title: str
    write: Callable
    count: int
    options: tuple[str, ...] = ()

    def folder(self):
        """With the inputs and `link.args`. They are written once, until their generator changes."""
        folder = MARKER.parent / "shapes" / f"{self.write.__name__}-{self.count}"
        sources = dict.fromkeys(map(inspect.getsource, (inputs, inspect.getmodule(self.write))))
        stamp, version = folder / "written", hashlib.sha256("".join(sources).encode()).hexdigest()
        if not stamp.exists() or stamp.read_text() != version:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            (folder / "link.args").write_text("\n".join(self.write(folder, self.count)))
            stamp.write_text(version)
        return folder


SHAPES = [
    Shape("{:,} COMDAT functions with unwind data", inputs.comdats, 500_000),
    Shape("{:,} COMDAT functions, `-r`", inputs.comdats, 500_000, ("-r",)),
    Shape("{:,} exports, by exact names", inputs.exact_exports, 200_000),
    Shape("{:,} exports, by 200 patterns", inputs.pattern_exports, 200_000),
    Shape("{:,} MB of debug data", inputs.debug_data, 1_000),
    Shape("{:,} merged strings", inputs.merged_strings, 2_000_000),
    Shape("{:,} shared libraries", inputs.shared_libraries, 500),
    Shape("{:,} archives in a group", inputs.archive_group, 2_000),
    Shape("{:,} `file(section)` rules", inputs.file_rules, 10_000),
    Shape("{:,} files", inputs.many_files, 20_000),
    Shape("{:,} output sections", inputs.output_sections, 20_000),
    Shape("{:,} names of 4,000 bytes", inputs.long_names, 20_000),
]
MORE_SHAPES = [
    Shape("{:,} COMDAT functions, `--gc-sections`", inputs.comdats, 500_000, ("--gc-sections",)),
    Shape("{:,} COMDAT functions, `-Map`", inputs.comdats, 500_000, ("-Map=/dev/null",)),
    Shape("{:,} symbols assigned in a script", inputs.script_symbols, 50_000),
    Shape("{:,} common symbols", inputs.commons, 200_000),
    Shape("{:,} copy relocations", inputs.copy_relocations, 20_000),
    Shape("{:,} versions", inputs.many_versions, 2_000),
    Shape("{:,} GOT and PLT entries", inputs.got_entries, 200_000),
    Shape("{:,} local functions", more.local_functions, 1_000_000),
    Shape("{:,} groups of debug data", more.macro_groups, 500_000),
    Shape("{:,} sections of strings", more.merged_sections, 200_000),
    Shape("{:,} `SHF_LINK_ORDER` sections", more.link_order, 200_000),
    Shape("{:,} constructors with priorities", more.constructors, 100_000),
    Shape("{:,} members of a thin archive", more.thin_archive, 20_000),
    Shape("{:,} thread-local variables", more.thread_locals, 100_000),
    Shape("{:,} IFUNCs", more.ifuncs, 100_000),
    Shape("{:,} functions with two versions", more.symver, 50_000),
    Shape("{:,} `--wrap` options", more.wraps, 10_000),
    Shape("{:,} sections with `__start_` and `__stop_`", more.section_bounds, 10_000),
    Shape("{:,} MB of compressed debug data", more.compressed_debug_data, 300),
    Shape("{:,} sections in one object", more.one_object, 100_000),
    Shape("{:,} pointers in a PIE", more.pointers, 3_000_000),
    Shape("{:,} pointers, packed", more.pointers, 3_000_000, ("-z", "pack-relative-relocs")),
    Shape("{:,} MB of constants", more.blobs, 500),
    Shape("{:,} exports, by C++ patterns", more.cxx_patterns, 200_000),
    Shape("{:,} functions and an ordering file", more.ordered_functions, 200_000),
    Shape("{:,} functions, `--emit-relocs`", more.merged_sections, 200_000, ("--emit-relocs",)),
]


def measure(bench, title, chosen):
    jobs = {}
    for shape in chosen:
        commands = bench.linkers("@link.args", *shape.options)
        costs = bench.race({name: commands[name] for name in (OURS, "lld")}, shape.folder())
        jobs[shape.title.format(shape.count)] = costs
    print_costs(title, jobs, [OURS, "lld"])
    return jobs


def shapes(bench):
    jobs = measure(bench, "Shapes", SHAPES)
    times = [ratio(costs.get(OURS), costs.get("lld")) for costs in jobs.values()]
    mean = None if None in times else statistics.geometric_mean(times)
    each = [
        Target(f"{verb} {job}", "lld", must, 1.0, {OURS: ratio(costs.get(OURS), costs.get("lld"), measured)})
        for verb, measured, must in (("link", "seconds", 3.0), ("peak memory of", "megabytes", 1.25))
        for job, costs in jobs.items()
    ]
    return [*each, Target("link all those shapes", "lld", 2.0, 1.0, {OURS: mean})]


def more_shapes(bench):
    """These have a goal, but no limit."""
    return [
        Target(f"link {job}", "lld", None, 1.0, {OURS: ratio(costs.get(OURS), costs.get("lld"))})
        for job, costs in measure(bench, "More shapes", MORE_SHAPES).items()
    ]
