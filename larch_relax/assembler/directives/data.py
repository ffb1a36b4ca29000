"""Numbers, strings and included bytes."""

import os
from typing import Final

from librt.strings import BytesWriter

from larch_relax.arch import relocations as r
from larch_relax.assembler import kinds
from larch_relax.assembler.arithmetic import DIRECTIVES, LEB128, OCTA
from larch_relax.assembler.encoding import check_fit, decode, leb_size, write_integer, write_leb
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.floats import pack_float
from larch_relax.assembler.model import ZERO, FixupKind, Leb, Value
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.scanner import COMMA, END, QUOTE, Scanner
from larch_relax.assembler.statements import Emit, Handler, Statement
from larch_relax.assembler.unit import Unit
from larch_relax.files import open_input

_INTEGERS: Final = {
    1: ".byte .dc.b",
    2: ".half .hword .short .2byte .dc .dc.w",
    4: ".word .long .int .4byte .dc.l",
    8: ".dword .quad .8byte",
    16: ".octa",
}


class Data:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self._out = BytesWriter()

    def directives(self) -> dict[str, Handler]:
        table: dict[str, Handler] = {
            ".dc.a": self._sized(self.unit.word_size),
            ".uleb128": lambda: self.numbers(kinds.ULEB),
            ".sleb128": lambda: self.numbers(kinds.SLEB),
            ".dtprelword": lambda: self.relocated(4, kinds.relocation(r.TLS_DTPREL32.number)),
            ".dtpreldword": lambda: self.relocated(8, kinds.relocation(r.TLS_DTPREL64.number)),
            ".ascii": lambda: self.strings(1, False),
            ".string16": lambda: self.strings(2, True),
            ".string32": lambda: self.strings(4, True),
            ".string64": lambda: self.strings(8, True),
            ".base64": self.base64,
            ".incbin": self.incbin,
        }
        for size, names in _INTEGERS.items():
            table |= dict.fromkeys(names.split(), self._sized(size))
        table |= dict.fromkeys((".asciz", ".string", ".string8"), lambda: self.strings(1, True))
        table |= dict.fromkeys((".float", ".single", ".dc.s"), lambda: self.floats(4))
        return table | dict.fromkeys((".double", ".dc.d"), lambda: self.floats(8))

    def _sized(self, size: int) -> Handler:
        kind = kinds.DATA[size]
        return lambda: self.numbers(kind)

    def _writer(self) -> BytesWriter:
        """Collects the bytes of one statement."""
        self._out.truncate(0)
        return self._out

    def _destination(self, out: BytesWriter) -> BytesWriter:
        """Once a symbol is used the statement cannot be kept, and `.` must see the values before it."""
        if not self.expressions.used_symbols:
            return out
        if len(out):
            self.unit.part.data.write(out.getvalue())
            out.truncate(0)
        return self.unit.part.data

    def _result(self, out: BytesWriter) -> Statement | None:
        return Emit(out.getvalue()) if len(out) else None

    def numbers(self, kind: FixupKind) -> Statement | None:
        scanner, out = self.scanner, self._writer()
        is_leb = kind is kinds.ULEB or kind is kinds.SLEB
        grammar = LEB128 if is_leb else OCTA if kind.size > 8 else DIRECTIVES
        more = is_leb or scanner.char != END
        while more:
            self.expressions.unwritten = len(out)
            if scanner.char == COMMA or scanner.char == END:
                value = self._missing()
            else:
                value = self.expressions.value(grammar)
            if is_leb:
                self._leb(self._destination(out), value, kind)
            else:
                self._integer(self._destination(out), value, kind)
            more = scanner.more()
        return self._result(out)

    def _missing(self) -> Value:
        self.unit.reader.warn("a value is missing, and is taken to be 0")
        self.expressions.used_symbols = True
        return ZERO

    def _integer(self, out: BytesWriter, value: Value, kind: FixupKind) -> None:
        if value.is_constant():
            check_fit(value.addend, kind.size)
            write_integer(out, value.addend, kind.size)
        else:
            self.unit.add_fixup(kind, value)
            write_integer(out, 0, kind.size)

    def _leb(self, out: BytesWriter, value: Value, kind: FixupKind) -> None:
        if value.is_constant():
            write_leb(out, value.addend, kind is kinds.SLEB)
            return
        self.unit.add_fixup(kind, value)
        size = _certain_size(value) if kind is kinds.ULEB else 0
        if size:
            write_leb(out, 0, False, size)
        else:
            self.unit.part.add_gap(Leb(self.unit.part.fixups[-1]), False)

    def relocated(self, size: int, kind: FixupKind) -> None:
        while True:
            self.unit.add_fixup(kind, self.expressions.value())
            write_integer(self.unit.part.data, 0, size)
            if not self.scanner.more():
                return

    def strings(self, width: int, terminated: bool) -> Statement | None:
        scanner, out = self.scanner, self._writer()
        more = scanner.char != END
        while more:
            text = self._byte_in_brackets() if scanner.char == ord("<") else scanner.string()
            if width == 1:
                out.write(text)
            else:
                for byte in text:
                    write_integer(out, byte, width)
            # Strings with no comma between them are one string.
            if terminated and scanner.char != QUOTE:
                write_integer(out, 0, width)
            more = scanner.char == QUOTE or (scanner.more() and scanner.char != END)
        return self._result(out)

    def _byte_in_brackets(self) -> bytes:
        self.scanner.expect(ord("<"))
        byte = self.scanner.small_number()
        if not 0 <= byte <= 255:
            raise Problem("expected a number of 0..255 between < and >")
        self.scanner.expect(ord(">"))
        return bytes([byte])

    def floats(self, size: int) -> Statement | None:
        scanner, out = self.scanner, self._writer()
        more = scanner.char != END
        while more:
            out.write(pack_float(scanner.until(","), size))
            more = scanner.more()
        return self._result(out)

    def base64(self) -> Statement | None:
        import binascii

        out = self._writer()
        while True:
            try:
                out.write(binascii.a2b_base64(self.scanner.string(), strict_mode=True))
            except binascii.Error as cause:
                raise Problem(f"the string is not base64: {str(cause).lower()}") from None
            if not self.scanner.more():
                return self._result(out)

    def incbin(self) -> None:
        reader = self.unit.reader
        path = reader.report.sources.find(decode(self.scanner.string()), reader.frame.location()).name
        try:
            size = os.path.getsize(path)
            skip = self.expressions.optional(0)
            count = self.expressions.optional(0) or size - skip
            if skip < 0 or count < 0 or skip + count > size:
                raise Problem(
                    f"{quoted(path)} has {size} bytes, so {count} cannot be taken from offset {skip}"
                )
            self.unit.reserve(count)
            with open_input(path) as file:
                file.seek(skip)
                self.unit.part.data.write(file.read(count))
        except OSError as cause:
            raise Problem(f"cannot read {quoted(path)}: {cause.strerror}") from None


def _certain_size(value: Value) -> int:
    """Of an unsigned distance in LEB128, if no layout can change that; or else 0."""
    last, first = value.plus, value.minus
    if last is None or first is None or last.part is None or last.part is not first.part:
        return 0
    least, most = last.part.bounds(first, last)
    size = leb_size(least + value.addend, False)
    is_ordered = last.position >= first.position and least + value.addend >= 0
    return size if is_ordered and most < 1 << 28 and size == leb_size(most + value.addend, False) else 0
