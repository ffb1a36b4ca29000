"""What a link was asked to do."""

from typing import NamedTuple


class InputMode(NamedTuple):
    """The options that apply to the files behind them."""

    static: bool = False
    whole_archive: bool = False
    as_needed: bool = False
    raw_binary: bool = False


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


class ScriptFile(NamedTuple):
    name: str
    mode: InputMode


class SymbolsFile(NamedTuple):
    name: str


class SymbolDefinition(NamedTuple):
    text: str


Input = InputFile | InputGroup | ScriptFile | SymbolsFile | SymbolDefinition


class Options:
    """`option_table.py` documents each option, and sets it."""

    output: str | None = None
    output_format: str | None = None
    bits: int | None = None
    entry: str | None = None
    sysroot = ""
    relocatable = False
    shared = False
    pie = False

    relax = True
    gc_sections = False
    define_common = False
    multiple_definitions = False
    emit_relocs = False
    strip_all = False
    strip_debug = False
    discard: str | None = None
    compress_debug: str | None = None
    eh_frame_hdr = False
    build_id: str | None = None
    package_metadata: bytes | None = None

    image_base: int | None = None
    max_page_size = 0x10000
    common_page_size = 0x4000
    paged = True
    writable_text = False
    relro = True
    executable_stack: bool | None = None
    stack_size = 0
    orphan_handling = "place"
    sort_section: str | None = None
    sort_common: str | None = None
    check_sections = True

    interpreter: str | None = None
    no_interpreter = False
    soname: str | None = None
    new_dtags = True
    hash_style = "both"
    bind_now = False
    symbolic: str | None = None
    export_dynamic = False
    pack_relative_relocs = False
    text_relocations = False
    copy_relocations = True
    allow_undefined: bool | None = None
    allow_shlib_undefined: bool | None = None
    warn_unresolved = False
    undefined_versions = True
    init = "_init"
    fini = "_fini"
    default_search_paths = True

    fatal_warnings = False
    warn_common = False
    map_file: str | None = None
    dependency_file: str | None = None
    print_gc_sections = False
    print_memory_usage = False
    trace = False
    cross_references = False
    show_help = False
    show_version = False
    version_only = False
    verbose = False

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.library_paths: list[str] = []
        self.undefined: list[str] = []
        self.required: list[str] = []
        self.wrapped: list[str] = []
        self.section_starts: dict[str, int] = {}
        self.version_scripts: list[str] = []
        self.dynamic_lists: list[str] = []
        self.exported_patterns: list[str] = []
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

    @property
    def asks_for_listings(self) -> bool:
        printed = (
            self.trace,
            self.traced_symbols,
            self.cross_references,
            self.print_gc_sections,
            self.print_memory_usage,
        )
        return any(printed)

    @property
    def page_size(self) -> int:
        return self.max_page_size if self.paged else 1

    @property
    def position_independent(self) -> bool:
        return self.shared or self.pie
