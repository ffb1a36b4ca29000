"""Whether all pointers to one function are equal, as C requires."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.relocations import Target
from larch_relax.columns import Mask, is_any, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.references import Decoder, Form, Reached, References
from larch_relax.inspect.linked.tables.hashes import canonical_plt_entries
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN, Kind, RuntimeValue
from larch_relax.objects import decode
from larch_relax.objects.findings import Finding
from larch_relax.objects.sequences import Part, part_of, target_of

KIND = "split-address"
_LOOKAHEAD = 12
_ARGUMENTS = range(op.A0, op.A0 + 8)
_FRAME_REGISTERS = (3, 22)


def split_addresses(
    decoder: Decoder,
    targets: Targets,
    references: References,
    reached: Reached,
    is_right: Mask,
    libraries: Sequence[ElfFile],
) -> Iterator[Finding]:
    """`is_right` says which references reach their targets, by whatever way."""
    objects, image, rows = targets.objects, targets.image, references.row
    indices = np.flatnonzero(is_right & is_any(references.form, Form.WORD, Form.SEQUENCE))
    relocations, symbol = objects.relocations, objects.relocations.symbol[rows[indices]]
    is_pointer = objects.is_alloc(rows[indices]) & (relocations.addend[rows[indices]] == 0)
    is_pointer &= is_any(target_of(relocations.type[rows[indices]]), Target.SYMBOL, Target.GOT)
    # A 32-bit word is an offset, as in an unwind table or a relative vtable, and may lead to a PLT entry.
    is_pointer &= (references.form[indices] == Form.SEQUENCE) | (reached.kind[indices] != Kind.NUMBER)
    is_pointer &= (targets.is_function & ~targets.is_missing)[symbol]
    exports = _exported_functions(image)
    protected = _protected_imports(image, libraries)
    uses: dict[bytes | int, dict[RuntimeValue, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, number, is_local in rows_of(indices, symbol, targets.is_local[symbol], where=is_pointer):
        value = reached.value(index)
        value = exports.get(value.name, value) if value.kind is Kind.SYMBOL else value
        value = value._replace(kind=Kind.NUMBER) if value.kind in PLAIN else value
        uses[number if is_local else objects.symbols.name_of(number)][value].append(index)

    for key, by_value in uses.items():
        # What other modules get for the name. In a library they may be given another definition anyway.
        public = exports.get(key) if isinstance(key, bytes) and not image.is_library else None
        if public and public.kind is Kind.RESOLVED:
            # GNU ld exports an IFUNC as it is, whatever address the program uses.
            public = None
        elsewhere = "for other modules" if public else "elsewhere"
        if key in protected and isinstance(key, bytes):
            public, elsewhere = RuntimeValue(Kind.SYMBOL, 0, key), "itself in the library that protects it"
        if len({*by_value, *filter(None, [public])}) < 2:
            continue
        taken = {
            value: index
            for value, group in by_value.items()
            for index in reversed(group)
            if _is_taken(decoder, references, index)
        }
        usual = public or next(iter(taken), None)
        for value, index in taken.items():
            if value != usual:
                name = objects.target_name(rows[index])
                message = f"the address of {name} is {value} here, but {usual} {elsewhere}"
                yield objects.finding_at(KIND, rows[index], message)


def _exported_functions(image: Image) -> dict[bytes, RuntimeValue]:
    """What the loader gives for each name that has only one dynamic symbol."""
    symbols = image.file.dynamic_symbols
    values: dict[bytes, list[RuntimeValue]] = defaultdict(list)
    details = rows_of(image.wrap(symbols.value), symbols.type, symbols.section, canonical_plt_entries(image))
    for name, (address, kind, section, is_canonical) in zip(symbols.names(), details, strict=True):
        if section and kind == elf.STT_GNU_IFUNC:
            values[name].append(RuntimeValue(Kind.RESOLVED, address))
        elif section or is_canonical:
            values[name].append(RuntimeValue(Kind.NUMBER, address))
        else:
            values[name].append(RuntimeValue(Kind.SYMBOL, 0, name))
    return {name: found[0] for name, found in values.items() if len(found) == 1}


def _protected_imports(image: Image, libraries: Sequence[ElfFile]) -> set[bytes]:
    """A library binds these to its own definitions, so a program's PLT entry cannot stand for them."""
    names = set(image.file.dynamic_symbols.names(canonical_plt_entries(image)))
    protected = set()
    for symbols in (library.dynamic_symbols for library in libraries if names):
        protected |= names & set(
            symbols.names((symbols.section > 0) & (symbols.other & 3 == elf.STV_PROTECTED))
        )
        names -= set(symbols.names(symbols.section > 0))
    return protected


def _is_taken(decoder: Decoder, references: References, index: int) -> bool:
    """Code may form an address only to call it, and then any way to the function will do."""
    if references.form[index] == Form.WORD:
        return True
    objects = decoder.objects
    last = decoder.chains[references.chain[index]][-1]
    position, section = int(objects.relocations.position[last]), objects.relocations.section[last]
    end = min(int(objects.bases[section] + objects.sections.size[section]), position + 4 * _LOOKAHEAD)
    first, *following = objects.words(np.arange(position, max(end, position + 1), 4)).tolist()
    if op.JIRL.matches(first):
        return False
    if part_of(objects.relocations.type[[last]])[0] == Part.FOURTH and following:
        # The instruction that adds the page to the rest gives the address.
        first = following.pop(0)
    return _escapes(op.rd(first), following)


def _escapes(register: int, words: list[int]) -> bool:
    """Whether these instructions store, compare, pass or return the register's value, for certain."""
    for word in words:
        if decode.is_jump(word):
            is_indirect = op.JIRL.matches(word)
            if is_indirect and op.rj(word) == op.RA and op.rd(word) == op.ZERO:
                return register == op.A0
            is_call = op.BL.matches(word) or (is_indirect and op.rd(word) == op.RA)
            return bool(is_call and register in _ARGUMENTS and not (is_indirect and op.rj(word) == register))
        if decode.is_branch_or_jump(word):
            return decode.branch_offset_bits(word) == 16 and register in (op.rd(word), op.rj(word))
        if decode.is_comparison(word) and register in (op.rj(word), op.rk(word)):
            return True
        if op.rd(word) == register:
            return bool(decode.is_word_store(word) and op.rj(word) not in _FRAME_REGISTERS)
        if op.rj(word) == register and not decode.is_memory_access(word):
            # It may have been copied to the register that the call goes through.
            return False
    return False
