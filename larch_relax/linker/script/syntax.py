"""A parsed linker script. Names are bytes, as they are in objects."""

from copy import copy

from larch_relax.linker.options.model import Input, InputFile
from larch_relax.tuples import NamedTuple

DISCARD = b"/DISCARD/"
DOT = b"."
RELRO_PADDING = b".relro_padding"
"""An output section of this name reaches to the end of the page, if RELRO has contents."""


class Operation(NamedTuple):
    """An operator or a function. `subject` is the section, region or symbol that a function names."""

    name: str
    operands: tuple["Expression", ...] = ()
    subject: bytes = b""


Expression = int | bytes | Operation
"""A number, a symbol's name, or an operation."""


class Assignment(NamedTuple):
    place: str
    name: bytes
    value: Expression
    provide: bool = False
    visibility: int = 0


class Evaluation(NamedTuple):
    """An expression that stands for its effect: an ASSERT."""

    place: str
    value: Expression


class Data(NamedTuple):
    place: str
    size: int
    value: Expression
    names_linker: bool = False
    """A byte of LINKER_VERSION."""


class Fill(NamedTuple):
    """A plain hexadecimal number gives all its digits as `pattern`; any other value, four bytes."""

    place: str
    value: Expression
    pattern: bytes = b""


class SectionPattern(NamedTuple):
    glob: bytes
    excluded_files: tuple[bytes, ...] = ()
    sort_keys: tuple[str, ...] = ()


class InputRule(NamedTuple):
    files: SectionPattern
    sections: tuple[SectionPattern, ...]
    keep: bool = False
    required_flags: int = 0
    forbidden_flags: int = 0


SectionStatement = Assignment | Evaluation | Data | Fill | InputRule


class SectionDescription(NamedTuple):
    place: str
    name: bytes
    body: tuple[SectionStatement, ...] = ()
    address: Expression | None = None
    kind: str = ""
    """NOLOAD, INFO, READONLY and the like."""
    type: int | None = None
    load_address: Expression | None = None
    align: Expression | None = None
    subalign: Expression | None = None
    constraint: str = ""
    """ONLY_IF_RO or ONLY_IF_RW; or SPECIAL, which keeps orphans of its name out."""
    aligns_with_input: bool = False
    region: bytes = b""
    load_region: bytes = b""
    segments: tuple[bytes, ...] = ()
    fill: Fill | None = None
    overlay: bytes = b""
    """The first section of the OVERLAY that it is in."""
    is_orphan: bool = False
    inserted: bool = False
    """What INSERT adds takes its sections before the script that it is added to."""


Statement = Assignment | Evaluation | SectionDescription


class Region(NamedTuple):
    place: str
    attributes: str
    origin: Expression
    length: Expression


class SegmentDescription(NamedTuple):
    place: str
    name: bytes
    type: int
    file_header: bool = False
    program_headers: bool = False
    load_address: Expression | None = None
    flags: Expression | None = None


class Insertion(NamedTuple):
    place: str
    after: bool
    anchor: bytes
    statements: list[Statement]


class CrossReferenceBan(NamedTuple):
    """None of the output sections in `users` may refer to another in `targets`."""

    place: str
    users: tuple[bytes, ...]
    targets: tuple[bytes, ...]


class VersionPattern(NamedTuple):
    text: bytes
    is_glob: bool
    demangled: bool


VersionPatterns = list[bytes | VersionPattern]
"""An exact name that needs no demangling stands for itself, since a script may have very many."""


class Version(NamedTuple):
    """An anonymous version has an empty name."""

    name: bytes
    exported: VersionPatterns
    hidden: VersionPatterns
    parents: list[bytes]


class Script:
    """What all the scripts of one link say, in order."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.insertions: list[Insertion] = []
        self.replaces_default = False
        self.regions: dict[bytes, Region] = {}
        self.region_aliases: dict[bytes, bytes] = {}
        self.segments: list[SegmentDescription] = []
        self.versions: list[Version] = []
        self.dynamic_lists: list[Version] = []
        self.entry: bytes | None = None
        self.output: str | None = None
        self.output_format: str | None = None
        self.target: str | None = None
        """The format that the last TARGET named."""
        self.startup: InputFile | None = None
        self.bans: list[CrossReferenceBan] = []
        self.settings: dict[str, bool] = {}
        """The members of `Options` that commands set."""
        self.externs: list[bytes] = []
        self.search_paths: list[str] = []
        self.inputs: list[Input] = []
        """The files named since the loader last took them."""

    def without_provides(self, names: set[bytes]) -> "Script":
        """Only those between sections go."""
        if not names:
            return self
        script = copy(self)
        script.statements = [
            item
            for item in self.statements
            if not (isinstance(item, Assignment) and item.provide and item.name in names)
        ]
        return script

    def followed_by(self, statements: list[Assignment]) -> "Script":
        script = copy(self)
        script.statements = [*self.statements, *statements]
        return script
