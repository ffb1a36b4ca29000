"""Evaluating script expressions during one pass over the script."""

from abc import ABC, abstractmethod

from larch_relax.errors import Diagnostic, LarchError, error
from larch_relax.files import decode_name
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import DOT, Expression, Operation
from larch_relax.linker.script.values import (
    ABSOLUTE,
    BINARY,
    IMAGE_RELATIVE,
    MASK,
    NUMBER,
    UNARY,
    ScriptValue,
    align_up,
    combine,
)
from larch_relax.tuples import NamedTuple


class Query(NamedTuple):
    """A value that a script may use before the pass has reached it, such as ("SIZEOF", b".data")."""

    kind: str
    subject: bytes | int = b""


class DataSegment(NamedTuple):
    """What the DATA_SEGMENT functions were told."""

    previous_end: int
    page: int
    common_page: int
    start: int
    protected_behind_end: int | None = None
    """The bytes behind DATA_SEGMENT_RELRO_END that are still RELRO, if the script calls it."""
    end: int | None = None


_ABOUT_THE_LAYOUT = ("ADDR", "ALIGNOF", "LOADADDR", "SIZEOF", "SIZEOF_HEADERS", "HEADERS", "START", "END")


class Evaluator(ABC):
    """Knows the operators and functions. A subclass knows the layout."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.dot = ScriptValue(0, IMAGE_RELATIVE)
        self.place = ""
        self.errors: list[Diagnostic] = []
        """Deferred: a forward reference may cause an error that the next pass does not have."""
        self.data_segment: DataSegment | None = None
        self.addresses_stay_relative = False
        """Whether LOADADDR and ABSOLUTE give what moves with the image, though it needs no relocation."""

    @abstractmethod
    def look_up(self, query: Query) -> ScriptValue: ...

    @abstractmethod
    def symbol(self, name: bytes) -> ScriptValue: ...

    @abstractmethod
    def is_defined(self, name: bytes) -> bool: ...

    @abstractmethod
    def region_bounds(self, name: bytes) -> tuple[int, int]: ...

    @abstractmethod
    def start_data_segment(self, page: int, common_page: int) -> ScriptValue: ...

    @abstractmethod
    def end_relro(self, offset: int, end: ScriptValue) -> ScriptValue: ...

    @property
    def inside_section(self) -> bool:
        return self.dot.section >= 0

    def defer_error(self, message: str) -> None:
        self.errors.append(Diagnostic(self.place, message))

    def error(self, message: str) -> LarchError:
        return error(self.place, message)

    def number(self, expression: Expression) -> int:
        return self.evaluate(expression).number

    def evaluate(self, expression: Expression) -> ScriptValue:
        if isinstance(expression, int):
            return ScriptValue(expression)
        if isinstance(expression, bytes):
            value = self.dot if expression == DOT else self.symbol(expression)
            return ScriptValue(value.number) if value.is_constant else value
        if expression.name == "?":
            return self.evaluate(expression.operands[1 if self.number(expression.operands[0]) else 2])
        operands = list(map(self.evaluate, expression.operands))
        if len(operands) == 2 and expression.name in BINARY:
            return self._combine(expression.name, *operands)
        if expression.name in _ABOUT_THE_LAYOUT:
            value = self.look_up(Query(expression.name, expression.subject))
            moves = self.addresses_stay_relative and expression.name == "LOADADDR"
            return ScriptValue(value.number, IMAGE_RELATIVE) if moves else value
        return self._apply(expression, operands)

    def _apply(self, operation: Operation, operands: list[ScriptValue]) -> ScriptValue:
        name, subject = operation.name, operation.subject
        by_offset = self.inside_section or self.options.sane_expressions
        match name, operands:
            case (("ALIGN" | "BLOCK" | "NEXT"), [boundary]):
                return self.dot._replace(number=align_up(self.dot.number, boundary.number) & MASK)
            case "ABSOLUTE", [value]:
                moves = self.addresses_stay_relative and not value.is_constant
                return ScriptValue(value.number, IMAGE_RELATIVE if moves else ABSOLUTE)
            case "ASSERT", [condition]:
                if not condition.number:
                    self.defer_error(decode_name(subject))
                return condition
            case "DEFINED", []:
                return ScriptValue(int(self.is_defined(subject)))
            case "CONSTANT", []:
                return ScriptValue(self._constant(subject))
            case "ORIGIN", []:
                return ScriptValue(self.region_bounds(subject)[0], ABSOLUTE)
            case "LENGTH", []:
                return ScriptValue(self.region_bounds(subject)[1])
            case "SEGMENT_START", [default]:
                return self._segment_start(subject, default)
            case (("SYNTHETIC START" | "SYNTHETIC END"), [section]):
                return self.look_up(Query(name, section.number))
            case "DATA_SEGMENT_ALIGN", [page, common_page]:
                return self.start_data_segment(max(page.number, 1), max(common_page.number, 1))
            case "DATA_SEGMENT_RELRO_END", [offset, end]:
                return self.end_relro(offset.number, end)
            case "DATA_SEGMENT_END", [end]:
                self.data_segment = self.data_segment and self.data_segment._replace(end=end.number)
                return end
            case (("unary +" | "unary -" | "unary ~"), [value]) if by_offset and value.section >= 0:
                return value._replace(number=(value.base + UNARY[name](value.offset)) & MASK)
        [value] = operands
        return ScriptValue(
            int(UNARY[name](value.number)) & MASK, NUMBER if value.section == NUMBER else ABSOLUTE
        )

    def _combine(self, name: str, left: ScriptValue, right: ScriptValue) -> ScriptValue:
        inside_section = self.inside_section
        by_offset = inside_section or self.options.sane_expressions
        if name in ("/", "%") and not right.number - right.base * (
            by_offset and left.section in (NUMBER, right.section)
        ):
            self.defer_error("division by zero")
            return right
        return combine(name, left, right, inside_section=inside_section, by_offset=by_offset)

    def _constant(self, name: bytes) -> int:
        sizes = {b"MAXPAGESIZE": self.options.max_page_size, b"COMMONPAGESIZE": self._common_page_size}
        if name not in sizes:
            raise self.error("the constants are MAXPAGESIZE and COMMONPAGESIZE")
        return sizes[name]

    @property
    def _common_page_size(self) -> int:
        return min(self.options.common_page_size, self.options.max_page_size)

    def _segment_start(self, segment: bytes, default: ScriptValue) -> ScriptValue:
        start = self.options.section_starts.get("." + decode_name(segment))
        start = self.options.segment_starts.get(decode_name(segment), start)
        return ScriptValue(default.number if start is None else start, IMAGE_RELATIVE)
