from larch_relax import check, check_linked, link, read_relocations, settle
from tests.inspect.programs import text

COUNT = 65_600


def test_more_sections_than_a_symbol_can_number():
    empty = "".join(f".section .s{number}\n" for number in range(COUNT))
    data = text(
        empty
        + '.section .text.last, "ax"; .globl _start; _start: nop; .p2align 4; b _start; last: .dword last'
    )
    assert read_relocations(data)[0][1:4] == (".text.last", 4, "R_LARCH_ALIGN")
    assert check(data) == []
    settled = settle(data)
    assert settled.remaining == {"R_LARCH_B26": 1, "R_LARCH_64": 1}
    result = check_linked(link([settled.data]).image, data)
    assert (result.findings, result.verified.references) == ([], 2)
