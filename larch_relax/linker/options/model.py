"""What a link was asked to do."""

import os

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts, layouts_for
from larch_relax.errors import Diagnostic
from larch_relax.images.options import DEFAULT_MAX_GAP
from larch_relax.tuples import NamedTuple


class InputMode(NamedTuple):
    """The options that apply to the files behind them."""

    static: bool = False
    whole_archive: bool = False
    as_needed: bool = False
    raw_binary: bool = False
    formats_named: int = 0
    """How often -b came before. A script's TARGET holds until the next."""
    with_dependencies: bool = False
    remaps: tuple[tuple[str, str], ...] = ()
    """Each a glob, and the file to read in place of those that match."""


class InputFile(NamedTuple):
    """A path or an `-l` name. With `contents`, the name is only for messages."""

    name: str
    mode: InputMode
    is_library: bool = False
    contents: bytes | None = None
    named_by: str = ""
    """The script that asked for it."""


class InputGroup(NamedTuple):
    """Its archives are searched until they have nothing more to give."""

    files: list["Input"]
    is_lib: bool = False
    """From --start-lib: its objects are linked only if needed, as if they were an archive."""


class ScriptFile(NamedTuple):
    name: str
    mode: InputMode


class SymbolsFile(NamedTuple):
    name: str


class SymbolDefinition(NamedTuple):
    text: str


class Plugin(NamedTuple):
    path: str
    options: tuple[str, ...] = ()


Input = InputFile | InputGroup | ScriptFile | SymbolsFile | SymbolDefinition


def scripts_in(items: list[Input]) -> list[ScriptFile]:
    nested = (scripts_in(item.files) if isinstance(item, InputGroup) else [item] for item in items)
    return [item for found in nested for item in found if isinstance(item, ScriptFile)]


class Options:
    """`table.py` documents each option, and sets it. `complete_options` fills in what the inputs decide."""

    is_dynamic = False
    only_exports = False
    """Whether it is a static program, which has dynamic tables only for what it loads itself."""
    has_layout_script = False
    owns_streams = False
    """Whether a compiler that LTO runs may print. Otherwise its output joins the warnings."""

    output: str | None = None
    default_output: str | None = None
    """For when neither -o nor a script names one."""
    output_format: str | None = None
    bits: int | None = None
    entry: bytes | None = None
    sysroot = ""
    relocatable = False
    shared = False
    pie = False

    relax = True
    gc_sections = False
    gc_keep_exported = False
    start_stop_gc = False
    start_stop_visibility = elf.STV_PROTECTED
    icf: str | None = None
    drop_padding = False
    define_common = False
    inhibit_common = False
    common_type: int | None = None
    dissolve_groups = False
    multiple_definitions = False
    emit_relocs = False
    strip_all = False
    strip_debug = False
    discard: str | None = None
    retained_symbols: frozenset[bytes] | None = None
    unique_locals = False
    section_headers = True
    names_linker: bool | None = None
    """By default in .comment, but not where a script says LINKER_VERSION."""
    compress_debug: str | None = None
    eh_frame_hdr = False
    build_id: str | None = None
    package_metadata: bytes | None = None

    default_script: str | None = None
    max_page_size = 0x10000
    max_gap = DEFAULT_MAX_GAP
    common_page_size = 0x4000
    paged = True
    writable_text = False
    relro = True
    separate_code = False
    read_only_segment = True
    separate_segments = False
    execute_only = False
    keeps_text_prefixes = False
    spare_segments = 0
    unique_orphans = False
    sane_expressions = False
    executable_stack: bool | None = None
    stack_size = 0
    orphan_handling = "place"
    sort_section: str | None = None
    sort_common: str | None = None
    symbol_ordering_file: str | None = None
    section_ordering_file: str | None = None
    warn_symbol_ordering = True
    check_sections = True

    interpreter: str | None = None
    no_interpreter = False
    soname: str | None = None
    new_dtags = True
    hash_style: str | None = "both"
    bind_now = False
    symbolic: str | None = None
    export_dynamic = False
    binds_unlisted = False
    """Whether a library binds its references to the symbols that no dynamic list names."""
    lists_data = False
    default_symver = False
    dynamic_undefined_weak: bool | None = None
    read_only_dynamic = False
    unique_library = False
    spare_dynamic_tags = 0
    pack_relative_relocs = False
    combine_relocs = True
    text_relocations = False
    copy_relocations = True
    allow_undefined: bool | None = None
    allow_shlib_undefined: bool | None = None
    warn_unresolved = False
    undefined_versions = True
    init = b"_init"
    fini = b"_fini"
    default_search_paths = True

    show_warnings = True
    fatal_warnings = False
    warn_duplicates = False
    warn_common = False
    warn_execstack: bool | None = None
    """By default, only of an object that asks for it."""
    error_execstack = False
    warn_rwx_segments: bool | None = None
    """By default, unless the script gives the segment's FLAGS."""
    error_rwx_segments = False
    warn_textrel = False
    warn_section_align = False
    warn_search_mismatch = True
    warn_mismatch = True
    demangle = True
    color = "never"
    map_file: str | None = None
    map_discarded = True
    map_locals = False
    report_baseline: str | None = None
    dependency_file: str | None = None
    print_gc_sections = False
    print_icf_sections = False
    print_memory_usage = False
    print_output_format = False
    print_sysroot = False
    trace = False
    stats = False
    cross_references = False
    show_help = False
    show_version = False
    version_only = False
    verbose = False
    show_emulations = False

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.plugins: list[Plugin] = []
        self.library_paths: list[str] = []
        self.default_paths: list[str] = []
        self.undefined: list[bytes] = []
        self.undefined_globs: list[bytes] = []
        self.ignored_undefined: list[bytes] = []
        self.required: list[bytes] = []
        self.wrapped: list[bytes] = []
        self.keep_unique: list[bytes] = []
        self.section_starts: dict[str, int] = {}
        self.segment_starts: dict[str, int] = {}
        self.unique_sections: list[bytes] = []
        self.version_scripts: list[str] = []
        self.dynamic_lists: list[str] = []
        self.exported_patterns: list[str] = []
        self.exported_cxx_patterns: list[str] = []
        self.excluded_libraries: list[str] = []
        self.run_paths: list[str] = []
        self.link_paths: list[str] = []
        self.auditors: list[str] = []
        self.dependency_auditors: list[str] = []
        self.auxiliaries: list[str] = []
        self.filtees: list[str] = []
        self.dynamic_flags: list[str] = []
        self.traced_symbols: list[str] = []
        self.reports: list[str] = []
        self.files_read: list[str] = []
        """By the parser, for options that name a list."""
        self.warnings: list[Diagnostic] = []
        """About the command line itself."""

    @property
    def inputs_to_read(self) -> list[Input]:
        """With the script of -dT, if there is no other."""
        if self.default_script and not scripts_in(self.inputs):
            return [*self.inputs, ScriptFile(self.default_script, InputMode())]
        return self.inputs

    @property
    def layouts(self) -> Layouts:
        return layouts_for(self.bits or 64)

    @property
    def has_loader(self) -> bool:
        return self.shared or (self.is_dynamic and not self.no_interpreter)

    @property
    def checks_shlib_undefined(self) -> bool:
        return not (self.shared if self.allow_shlib_undefined is None else self.allow_shlib_undefined)

    @property
    def has_export_lists(self) -> bool:
        return bool(self.binds_unlisted or self.dynamic_lists or self.exported_patterns)

    @property
    def entry_symbol(self) -> bytes:
        return self.entry or b"_start"

    @property
    def base_version(self) -> bytes:
        """The name that the output has in its table of versions."""
        return os.fsencode(self.soname or os.path.basename(self.output or "a.out"))

    @property
    def flat_format(self) -> str | None:
        """The output format, unless it is ELF."""
        return None if (self.output_format or "elf").startswith("elf") else self.output_format

    @property
    def page_size(self) -> int:
        return self.max_page_size if self.paged else 1

    @property
    def position_independent(self) -> bool:
        return self.shared or self.pie
