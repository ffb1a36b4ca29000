"""What an address sequence does after linking, found by emulating whatever the linker left of it."""

from collections.abc import Sequence

from larch_relax.arch import opcodes as op
from larch_relax.arch.relocations import Reloc, Target, absolute
from larch_relax.inspect.disassembly import spell_word
from larch_relax.inspect.linked.emulator import JUMP, NO_EFFECT, NOTHING, SET, Effect, Emulator
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import PLAIN, UNKNOWN, Kind, RuntimeValue
from larch_relax.objects.sequences import Part, source_register
from larch_relax.tuples import NamedTuple


class Step(NamedTuple):
    """One relocation: the first and last of its instructions in the object, and those at `address` now."""

    reloc: Reloc
    part: int
    word: int
    last_word: int
    address: int
    linked: list[int]


class WrongEffect(NamedTuple):
    """Wrong whatever the target is."""

    message: str


class Unmodelled(NamedTuple):
    """The object's own instructions are not a sequence whose meaning is known."""


Outcome = RuntimeValue | WrongEffect | Unmodelled
_LOADS = (op.LD_W.bits, op.LD_D.bits)
_HARMLESS = (NOTHING, SET, *_LOADS)
_STARTS = (Part.HIGH, Part.PCADDI, Part.CALL)


def run_sequence(
    image: Image, steps: Sequence[Step], intended: Effect | None, is_thread_local: bool
) -> Outcome:
    """The address that the sequence stands for, or the symbol that the loader will look up for it.

    `intended` is the effect of the last instruction in the object.
    """
    first, last = steps[0], steps[-1]
    if intended is None or intended == NO_EFFECT or not _is_complete(first, last):
        return Unmodelled()
    emulator = Emulator(image)
    effect = _run(emulator, steps)
    if effect is None or not emulator.written <= _results(steps):
        return _wrong(steps, "do something else" if effect is None else "overwrite another register")
    target = first.reloc.target
    if effect.action not in _HARMLESS and effect[:2] != intended[:2]:
        return _wrong(steps, f"do not have the effect of {spell_word(last.last_word)}")
    if target is Target.DESC:
        return _thread_offset(image, steps, emulator.read(op.A0))
    if target in (Target.GOT, Target.IE, Target.GD):
        return _through_got(emulator, steps, intended, is_thread_local)
    if effect[:2] != intended[:2]:
        return _wrong(steps, f"do not have the effect of {spell_word(last.last_word)}")
    if target is Target.TP:
        adds_tp = any(step.part == Part.ADD_TP for step in steps)
        if effect.value.kind is not (Kind.THREAD if adds_tp else Kind.CONSTANT):
            return _wrong(steps, "do not give a thread-local offset")
        return RuntimeValue(Kind.NUMBER, image.wrap(effect.value.number + image.thread_start))
    if effect.value.kind not in PLAIN:
        return _wrong(steps, "do not form an address")
    # The object chose how to form the address. Only a change of that choice can be wrong for the target.
    is_as_written = (effect.value.kind is Kind.CONSTANT) == (first.reloc.value is absolute)
    return effect.value._replace(kind=Kind.NUMBER) if is_as_written else effect.value


def _is_complete(first: Step, last: Step) -> bool:
    if op.rd(first.word) == op.ZERO:
        # Go writes such a pair only to keep its target alive.
        return False
    if first.reloc.target is Target.DESC:
        return first.part in _STARTS and last.part == Part.CALL_RESOLVER
    return first.part in _STARTS and last.part not in (Part.HIGH, Part.ADD_TP) and last.part != Part.THIRD


def _results(steps: Sequence[Step]) -> set[int]:
    """The registers that the sequence may write."""
    results = {op.rd(word) for step in steps for word in (step.word, step.last_word)}
    if steps[0].reloc.target is Target.DESC:
        # $a0 belongs to the call. In front of that, it may hold something that is still needed.
        early = (word for step in steps if step.part < Part.LOAD_RESOLVER for word in step.linked)
        results |= {op.A0} - set(map(op.rd, early))
    return results


def _run(emulator: Emulator, steps: Sequence[Step]) -> Effect | None:
    """The last effect. Unrelocated code between two steps is assumed to pass the result on."""
    effect, result, page = NO_EFFECT, op.ZERO, UNKNOWN
    for step in steps:
        source = source_register(step.part, step.word)
        if step.part not in _STARTS and source not in (op.ZERO, result):
            emulator.registers[source] = emulator.read(result)
        for count, word in enumerate(step.linked):
            done = emulator.run(word, step.address + 4 * count)
            # Only the last instruction may store or jump, and it is compared with the object's.
            if done is None or (done is not NO_EFFECT and effect.action not in _HARMLESS):
                return None
            effect = effect if done is NO_EFFECT else done
        result = op.rd(step.last_word)
        # A compiler may spill the page, and use its register for the other parts.
        page = emulator.read(result) if step is steps[0] else page
        if step.part == Part.FOURTH and step.reloc.value is not absolute:
            # The page and the rest of the distance are in two registers, which the next instruction adds.
            value = emulator.add(page, emulator.read(result))
            emulator.registers[result] = value
            effect = effect._replace(value=value)
            if step.reloc.target is Target.DESC:
                emulator.registers[op.A0] = value
        if step.part == Part.CALL_RESOLVER and effect.action == JUMP:
            _call_resolver(emulator, effect)
    return effect


def _call_resolver(emulator: Emulator, call: Effect) -> None:
    descriptor = emulator.load(emulator.read(op.A0))
    is_sound = descriptor.kind is Kind.DESCRIPTOR and call[1:] == (op.RA, descriptor)
    emulator.registers[op.A0] = descriptor._replace(kind=Kind.THREAD_OFFSET) if is_sound else UNKNOWN


def _through_got(
    emulator: Emulator, steps: Sequence[Step], intended: Effect, is_thread_local: bool
) -> Outcome:
    """The sequence loads from a slot of the GOT, or gives the address of one."""
    image, target = emulator.image, steps[0].reloc.target
    value = emulator.read(intended.register)
    if intended.action == SET and (target is Target.GD or (target is Target.GOT and is_thread_local)):
        return _module_and_offset(emulator, steps, value)
    if intended.action == SET:
        value = emulator.load(value)
    elif intended.action not in _LOADS or intended.register == op.ZERO:
        return Unmodelled()
    if target is Target.IE:
        return _thread_offset(image, steps, value)
    if value.kind not in (*PLAIN, Kind.SYMBOL, Kind.RESOLVED):
        return _wrong(steps, "do not give an address")
    return value


def _thread_offset(image: Image, steps: Sequence[Step], value: RuntimeValue) -> Outcome:
    if value.kind is Kind.THREAD_OFFSET or (value.kind is Kind.CONSTANT and not image.is_library):
        return _variable(image, value)
    return _wrong(steps, "do not give an offset from $tp")


def _module_and_offset(emulator: Emulator, steps: Sequence[Step], pair: RuntimeValue) -> Outcome:
    image = emulator.image
    module, offset = (
        emulator.load(pair),
        emulator.load(emulator.add(pair, RuntimeValue(Kind.CONSTANT, image.word_size))),
    )
    is_program = module == RuntimeValue(Kind.CONSTANT, 1) and not image.is_library
    is_module = is_program or (module.kind is Kind.MODULE and offset.name in (b"", module.name))
    if not is_module or offset.kind not in (Kind.CONSTANT, Kind.MODULE_OFFSET):
        return _wrong(steps, "do not lead to a module number and an offset")
    return _variable(image, offset)


def _variable(image: Image, offset: RuntimeValue) -> RuntimeValue:
    if offset.name:
        return offset._replace(kind=Kind.SYMBOL)
    return RuntimeValue(Kind.NUMBER, image.wrap(offset.number + image.thread_start))


def _wrong(steps: Sequence[Step], fault: str) -> WrongEffect:
    linked = ", ".join(spell_word(word) for step in steps for word in step.linked)
    return WrongEffect(f"became {linked}: instructions that {fault}" if linked else "is gone")
