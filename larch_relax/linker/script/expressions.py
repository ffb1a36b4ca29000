"""Parsing the expressions of linker scripts."""

import re

from larch_relax.linker.script.scanner import Scanner
from larch_relax.linker.script.syntax import Expression, Operation
from larch_relax.linker.script.values import ARITHMETIC, MASK

MAX_OPERATORS = 200
NAME = re.compile(rb'"[^"]*"|[\w.$\x80-\xff]+')
_DOLLAR_HEX = re.compile(rb"\$[0-9a-fA-F]+[kKmM]?")
_OPERATOR = re.compile(rb"<<|>>|[<>=!]=|&&|\|\||[-+*%<>&|^]|/(?!DISCARD/)")
_STARTS_OF_OPERATORS = frozenset(bytes([letter]) for letter in b"<>=!&|-+*%^/")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator.encode(): level for level, names in enumerate(_LEVELS) for operator in names.split()}
_OPERAND_COUNTS = {
    "ABSOLUTE": (1,),
    "ALIGN": (1, 2),
    "BLOCK": (1,),
    "DATA_SEGMENT_ALIGN": (2,),
    "DATA_SEGMENT_END": (1,),
    "DATA_SEGMENT_RELRO_END": (2,),
    "LOG2CEIL": (1,),
    "MAX": (2,),
    "MIN": (2,),
    "NEXT": (1,),
}
_TAKE_A_NAME = ("ADDR", "ALIGNOF", "CONSTANT", "DEFINED", "LENGTH", "LOADADDR", "ORIGIN", "SIZEOF")
_FUNCTIONS = frozenset(name.encode() for name in (*_OPERAND_COUNTS, *_TAKE_A_NAME, "ASSERT", "SEGMENT_START"))
_SUFFIX_BASES = {"h": 16, "x": 16, "o": 8, "b": 2, "d": 10}
_SUFFIX_SHIFTS = {"k": 10, "m": 20}


def parse_expression(scanner: Scanner) -> Expression:
    return _ExpressionParser(scanner).conditional()


def parse_parenthesised(scanner: Scanner) -> Expression:
    scanner.expect(b"(")
    value = parse_expression(scanner)
    scanner.expect(b")")
    return value


def parse_type_number(scanner: Scanner) -> int:
    number = _folded(parse_expression(scanner))
    if not isinstance(number, int) or number >> 32:
        raise scanner.error("a type is the name of an ELF constant, or a number of 32 bits")
    return number


def _folded(expression: Expression) -> Expression:
    match expression:
        case Operation(name, (left, right)) if name in ARITHMETIC:
            left, right = _folded(left), _folded(right)
            if isinstance(left, int) and isinstance(right, int) and (right or name not in ("/", "%")):
                return ARITHMETIC[name](left, right) & MASK
    return expression


class _ExpressionParser:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.operators = 0

    def conditional(self) -> Expression:
        scanner = self.scanner
        scanner.enter()
        value = self._binary(0)
        if scanner.accept(b"?"):
            when_true = self.conditional()
            scanner.expect(b":")
            value = Operation("?", (value, when_true, self.conditional()))
        scanner.leave()
        return value

    def _binary(self, lowest: int) -> Expression:
        scanner, left = self.scanner, self._operand()
        while scanner.next in _STARTS_OF_OPERATORS:
            operator = scanner.peek(_OPERATOR)
            if (level := _PRECEDENCE.get(operator, -1)) < lowest:
                break
            self._count_operator()
            scanner.skip(operator)
            left = Operation(operator.decode(), (left, self._binary(level + 1)))
        return left

    def _count_operator(self) -> None:
        self.operators += 1
        if self.operators > MAX_OPERATORS:
            raise self.scanner.error(f"an expression may have at most {MAX_OPERATORS} operators")

    def _operand(self) -> Expression:
        scanner = self.scanner
        token = scanner.peek(NAME)
        if scanner.next.isdigit() or (scanner.next == b"$" and _DOLLAR_HEX.fullmatch(token)):
            return self._number(token)
        if not token:
            return self._prefixed()
        scanner.skip(token)
        if token.upper() == b"SIZEOF_HEADERS":
            return Operation("SIZEOF_HEADERS")
        if token in _FUNCTIONS and scanner.accept(b"("):
            call = self._call(token.decode())
            scanner.expect(b")")
            return call
        name = token.strip(b'"')
        return scanner.wraps.get(name, name)

    def _prefixed(self) -> Expression:
        if self.scanner.accept(b"("):
            inner = self.conditional()
            self.scanner.expect(b")")
            return inner
        for sign in "-+~!":
            if self.scanner.accept(sign.encode()):
                self._count_operator()
                return Operation(f"unary {sign}", (self._operand(),))
        raise self.scanner.expected("an expression")

    def _call(self, function: str) -> Operation:
        scanner = self.scanner
        if function in _TAKE_A_NAME:
            name = scanner.take("a name")
            return Operation(
                function, subject=scanner.wraps.get(name, name) if function == "DEFINED" else name
            )
        if function == "SEGMENT_START":
            segment = scanner.take("a segment's name")
            scanner.expect(b",")
            return Operation(function, (self.conditional(),), segment)
        operands = [self.conditional()]
        if function == "ASSERT":
            scanner.expect(b",")
            return Operation(function, (operands[0],), scanner.take("a message"))
        while scanner.accept(b","):
            operands.append(self.conditional())
        if len(operands) not in _OPERAND_COUNTS[function]:
            raise scanner.error(f"{function} does not take {len(operands)} arguments")
        return Operation(function, tuple(operands))

    def _number(self, token: bytes) -> int:
        digits = token.decode("latin-1").lower().replace("$", "0x")
        shift = _SUFFIX_SHIFTS.get(digits[-1], 0)
        digits = digits[:-1] if shift else digits
        if digits.startswith("0x"):
            base = 16
        elif digits[-1] in _SUFFIX_BASES:
            digits, base = digits[:-1], _SUFFIX_BASES[digits[-1]]
        else:
            base = 8 if digits.startswith("0") else 10
        try:
            value = int(digits, base) << shift
        except ValueError:
            raise self.scanner.error("this is not a number") from None
        if value >> 64:
            raise self.scanner.error("this number does not fit in 64 bits")
        self.scanner.skip(token)
        return value
