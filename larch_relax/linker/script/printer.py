"""Statements of a script as text, spelled as GNU ld's map spells them."""

from larch_relax.files import decode_name
from larch_relax.linker.script.syntax import Assignment, Expression, InputRule, SectionPattern
from larch_relax.linker.script.values import ARITHMETIC, COMPARISONS

_SORTS = {
    "name": "SORT_BY_NAME",
    "alignment": "SORT_BY_ALIGNMENT",
    "priority": "SORT_BY_INIT_PRIORITY",
    "none": "SORT_NONE",
    "reverse": "REVERSE",
}


def expression_text(expression: Expression) -> str:
    if isinstance(expression, int):
        return hex(expression)
    if isinstance(expression, bytes):
        return decode_name(expression)
    name, operands = expression.name, list(map(expression_text, expression.operands))
    if name == "?":
        return "{}?{}:{}".format(*operands)
    if name.startswith("unary "):
        return f"{name[-1]} ({operands[0]})"
    if not name.isalpha() and (name in ARITHMETIC or name in COMPARISONS):
        return f"({operands[0]} {name} {operands[1]})"
    arguments = [*filter(None, [decode_name(expression.subject)]), *operands]
    return f"{name} ({', '.join(arguments)})" if arguments else name


def assignment_text(assignment: Assignment) -> str:
    text = f"{decode_name(assignment.name)} = {expression_text(assignment.value)}"
    return f"PROVIDE ({text})" if assignment.provide else text


def rule_text(rule: InputRule) -> str:
    return f"{_pattern_text(rule.files)}({' '.join(map(_pattern_text, rule.sections))})"


def _pattern_text(pattern: SectionPattern) -> str:
    text = decode_name(pattern.glob)
    if pattern.excluded_files:
        text = f"EXCLUDE_FILE({decode_name(b' '.join(pattern.excluded_files))}) {text}"
    for key in reversed(pattern.sort_keys):
        text = f"{_SORTS[key]}({text})"
    return text
