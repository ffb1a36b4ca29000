"""The page in a browser, on a wide and on a narrow screen."""

import json
import re

import pytest

from tests.browser import browser
from tests.inspect.report.builds import (
    FIRST_RELEASE,
    KERNEL,
    LONG_NAME,
    MANGLED,
    MARKUP,
    SOURCES,
    baseline,
    function,
    link_files,
)
from tests.linker.linking import link
from tests.linker.test_islands import bridge

# Text that is clipped, hidden or off the screen, and numbers or addresses that are broken over two lines.
FIND_CUT_TEXT = """{
  const width = document.documentElement.clientWidth, range = document.createRange();
  [...document.querySelectorAll("h1, h2, p, td, .figures b, nav a")].filter(node => {
    range.selectNodeContents(node);
    const text = range.getBoundingClientRect(), box = node.getBoundingClientRect();
    const isBroken = /^([-+]?[\\d,]+|0x\\w+)$/.test(node.textContent) && text.height > 30;
    const isOutside = text.left < 0 || text.right > Math.min(width, box.right + 1);
    return node.textContent && (isBroken || isOutside || !text.width || text.bottom > box.bottom + 2);
  }).map(node => node.textContent).concat(document.documentElement.scrollWidth > width ? ["the page"] : []);
}"""


class Page:
    """Does only what a reader can: it clicks with the mouse on what is on the screen, and types."""

    def __init__(self, chromium, folder):
        self.browser, self.folder = chromium, folder

    def open(self, fragment="", name="kernel"):
        self.browser.open(f"{(self.folder / name).as_uri()}.html#{fragment}")

    def click(self, selector, text=""):
        x, y = self.browser.evaluate(f"""{{
          const node = [...document.querySelectorAll({json.dumps(selector)})]
            .find(node => node.textContent.startsWith({json.dumps(text)}));
          node.scrollIntoView({{ block: "center" }});
          const [box] = node.getClientRects();
          [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        for kind in ("mousePressed", "mouseReleased"):
            self.browser.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.browser.settle()

    def search(self, text):
        self.browser.evaluate("search.focus(); search.select()")
        self.browser.call("Input.insertText", text=text)

    def choose(self, outcome):
        self.browser.evaluate(
            f"outcome.value = {json.dumps(outcome)}; outcome.dispatchEvent(new Event('change'))"
        )

    def texts(self, selector):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.browser.evaluate(f"{nodes}.map(node => node.innerText)")

    def column(self, table, title, part="tbody"):
        return self.texts(f"#{table} {part} td[data-title='{title}']")

    def numbers(self, table, title, part="tbody"):
        return [int(text.replace(",", "") or 0) for text in self.column(table, title, part)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def reports(folder):
    kernel = link_files(folder, SOURCES, "-o", folder / "vmlinux")
    twins = "".join(function(name, section=f".text.{name}") for name in ("kept", "twin"))
    loop = function("loop", "b 1f\n.p2align 4\n1: ret")
    grown = SOURCES | {"hidden/one/pad.o": function("roomy", "nop\n" * 400), "hidden/more.o": twins + loop}
    programs = {
        "kernel": kernel,
        "grown": link_files(folder, grown, "--icf=all", "--drop-padding", *baseline(folder, kernel)),
        "islands": bridge(folder, "ret", "--report-baseline", FIRST_RELEASE),
        "near": link(function("_start", "call36 _start")),
        "empty": link(".data\n.globl _start\n_start: .word 0"),
    }
    for name, program in programs.items():
        (folder / f"{name}.html").write_text(program.result.report.to_html(), "utf-8")
    return {name: program.result.report for name, program in programs.items()}


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture(params=[1280, 375])
def page(request, chromium, folder, reports):
    chromium.resize(request.param)
    page = Page(chromium, folder)
    page.open()
    yield page
    chromium.settle()


def test_the_page_loads_nothing_else(reports):
    assert not re.search(r"(src|href)=|https?:", reports["kernel"].to_html())


def test_it_names_the_program(page):
    assert "vmlinux" in page.texts("h1")[0]
    assert "vmlinux" in page.browser.evaluate("document.title")


def test_who_keeps_the_most_padding(page):
    assert page.column("padded-objects", "Object") == ["one/pad.o", "two/pad.o"]
    assert page.column("padded-functions", "Function") == ["roomy", "snug"]
    assert page.numbers("padded-functions", "NOPs kept") == [124, 12]
    page.click(".figures a", "136")
    assert page.column("functions", "Function")[:2] == ["roomy", "snug"]
    assert {"Bytes saved", "NOPs kept", "Size"} <= set(page.texts("#functions th button"))


def test_what_just_missed_its_range(page, reports):
    missed = sorted(
        site.out_of_range_by for site in reports["kernel"].sites() if site.reason == "out of range"
    )
    assert missed != sorted(missed, key="{:,}".format)
    assert page.numbers("misses", "Bytes too far") == missed
    page.click("nav a", "Sites")
    assert "left long: out of range (4)" in page.texts("option")
    page.choose("out of range")
    assert page.numbers("sites", "Bytes too far") == missed
    assert set(page.column("sites", "Outcome")) == {
        "left long: out of range",
        "got-to-address + left long: out of range",
    }
    page.click("#sites th button", "Bytes too far")
    assert page.numbers("sites", "Bytes too far") == missed[::-1]
    page.choose("got-to-address")
    assert page.column("sites", "Target") == ["third", "first"]


def test_with_every_target_in_range_nothing_missed(page):
    page.open(name="near")
    assert page.texts("#misses p") == ["No site is out of range."]


@pytest.mark.parametrize("name", ["malloc", "__libc_malloc"])
def test_what_happened_to_malloc(page, name):
    page.search(name)
    [card] = page.texts(".card")
    assert card.startswith("malloc\n")
    assert "Also named __malloc, __libc_malloc." in card
    assert "20 → 16 bytes" in card
    assert page.column("functions", "Function")[0].startswith("malloc")
    assert page.numbers("functions", "Size")[0] == 16
    page.click(".card a", "2 sites")
    assert page.column("sites", "Target") == ["free", "first"]
    page.click(".card a:last-of-type", "2 sites")
    assert page.column("sites", "Target") == ["malloc", "__malloc = malloc"]


def test_hidden_folders_match_only_a_word_with_a_slash(page):
    page.search("hidden")
    assert page.texts("nav .faint") == [" 0"] * 4
    assert page.texts("main p")[0].startswith("Nothing matches")
    page.search("hidden/two")
    assert page.column("objects", "Object") == ["two/pad.o"]


def test_static_functions_of_one_name_stay_apart(page):
    page.search("helper")
    assert page.column("functions", "Object") == ["malloc.o", "main.o"]
    assert page.numbers("functions", "Bytes saved") == [8, 4]
    assert len(page.texts(".card")) == 2


@pytest.mark.parametrize("query", [MANGLED, "money_get _M_extract<true>"], ids=["mangled", "demangled"])
def test_cxx_names_are_demangled_and_found_either_way(page, query):
    page.search(query)
    [name] = page.column("functions", "Function")
    assert name.startswith("std::istreambuf_iterator<char, std::char_traits<char>> std::__cxx11::money_get<")
    assert name.endswith("std::allocator<char>>&) const")


def test_an_address_finds_its_function(page):
    page.search(f"{KERNEL + 5:#x}")
    assert page.column("functions", "Function") == ["_start"]
    assert page.column("sites", "Address") == [f"{KERNEL + 4:#x}"]


@pytest.mark.parametrize("name", ["kernel", "grown", "islands", "empty"])
def test_nothing_is_cut_off(page, name):
    page.open(name=name)
    views = [text.split()[0].lower() for text in page.texts("nav a")]
    for fragment in [
        *(f"view={view}" for view in views),
        "view=sites&page.sites=2",
        f"q={MANGLED}",
        f"q={LONG_NAME}",
    ]:
        page.open(fragment, name)
        assert page.browser.evaluate(FIND_CUT_TEXT) == [], fragment


@pytest.mark.parametrize("leave", ["tab", "page", "reload"])
def test_filters_still_apply_after_back(page, leave):
    page.click("nav a", "Sites")
    page.search("money")
    page.choose("got-to-address")
    if leave == "reload":
        page.browser.reload()
    else:
        page.click("nav a", "Objects") if leave == "tab" else page.open(name="empty")
        page.browser.back()
    assert page.browser.evaluate("[search.value, outcome.value]") == ["money", "got-to-address"]
    assert page.column("sites", "Target") == ["third"]


def test_there_is_one_count_of_sites(page):
    assert "Sites 118" in page.texts("nav a")
    assert (page.numbers("rules", "Sites", "tfoot"), page.numbers("rules", "Alignments", "tfoot")) == (
        [118],
        [2],
    )
    for view in ("objects", "functions"):
        page.open(f"view={view}")
        assert page.numbers(view, "Sites", "tfoot") == [118]
    page.open("view=sites")
    page.click("#sites button", "Next")
    page.click("#sites button", "Next")
    assert "101\u2013118 of 118" in page.texts("#sites .controls")[0]
    assert len(page.column("sites", "Address")) == 18


@pytest.mark.parametrize(
    ("view", "table", "title", "query"),
    [
        ("overview", "rules", "Sites", "call-to-branch"),
        ("objects", "objects", "Size", "main"),
        ("functions", "functions", "Size", "snug"),
        ("sections", "sections", "Size", ".text main"),
    ],
)
def test_totals_and_sections_sort_and_search(page, view, table, title, query):
    page.open(f"view={view}")
    amounts = sorted(page.numbers(table, title))
    for expected in (amounts[::-1], amounts):
        page.click(f"#{table} th button", title)
        assert page.numbers(table, title) == expected
    page.search(query)
    assert len(page.numbers(table, title)) == 1 < len(amounts)


def test_names_stay_text(page):
    page.search(MARKUP)
    assert page.texts(".card h2") == page.column("functions", "Function") == [MARKUP]
    assert page.browser.evaluate("[document.scripts.length, document.title == 'run']") == [2, False]


def test_a_made_up_url_shows_the_nearest_thing(page):
    page.open("view=sites&in=999&to=x&outcome=constructor&page.sites=99&sort.sites=nothing")
    assert len(page.column("sites", "Address")) == 18


def test_the_picture_shows_what_was_deleted_and_kept(page):
    pixels = "document.querySelector('canvas').getContext('2d').getImageData(0, 0, 1000, 30).data"
    assert page.browser.evaluate(f"new Set(new Uint32Array({pixels}.buffer)).size") >= 4


def test_what_grew(page, reports):
    page.open(name="grown")
    page.click(".figures a", f"{reports['grown'].comparison.code.change:+,}")
    assert page.numbers("causes", "Change", "tfoot") == [reports["grown"].comparison.code.change]
    first_row = [
        page.column("grown-functions", title)[0]
        for title in ("Function", "Before", "After", "Code", "Padding")
    ]
    assert first_row == ["roomy", "132", "1,600", "+1,592", "-124"]
    page.search("more.o")
    assert page.column("grown-objects", "Before") == ["new"]


def test_folding_dropped_padding_and_islands(page):
    page.open(name="grown")
    assert {"4\nbytes folded, in 1 section", "1\nalignments dropped, of 2"} <= set(page.texts(".figures > *"))
    page.search("twin")
    assert "--icf folded it into kept" in page.texts(".card")[0]
    page.open(name="islands")
    assert page.numbers("outputs", "Islands") == [0, 4, 0]
    page.click("nav a", "Islands")
    assert page.column("islands", "Target") == ["far"]
