"""Applying the ordering files to what the script has matched."""

from larch_relax.columns import Column, join, mask_of
from larch_relax.errors import Diagnostic, error
from larch_relax.files import decode_name
from larch_relax.linker.input.ordering import read_orderings
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.match import MatchedSection, Matching, match_sections
from larch_relax.linker.passes.order import in_ranked_order, orphans_in_ranked_order, rank_sections
from larch_relax.linker.script.syntax import Script, SectionDescription
from larch_relax.linker.symbols.table import GlobalSymbols


def follow_ordering_files(
    options: Options, search: FileSearch, sections: InputSections, symbols: GlobalSymbols, matching: Matching
) -> tuple[Matching, list[Diagnostic]]:
    orderings = read_orderings(options, search)
    if orderings.outputs:
        matching = _move_to_front(options, sections, matching, orderings.outputs)
    rank, warnings = rank_sections(options, sections, symbols, orderings.symbols, orderings.globs)
    statements = [
        item._replace(runs=in_ranked_order(options, item.runs, rank))
        if isinstance(item, MatchedSection)
        else item
        for item in matching.statements
    ]
    return Matching(
        statements, orphans_in_ranked_order(sections, matching.orphans, rank), matching.kept
    ), warnings


def _move_to_front(
    options: Options, sections: InputSections, matching: Matching, outputs: list[SectionDescription]
) -> Matching:
    """For a file in GNU ld's format: what each rule takes goes to the start of its output section."""
    known = {item.description.name for item in matching.outputs.values() if item.runs}
    for output in outputs:
        if output.name not in known:
            raise error(output.place, f"the script has no output section {decode_name(output.name)} to order")
    script = Script()
    script.statements += outputs
    listed = match_sections(options, script, sections)[1]
    is_moved = mask_of(len(sections), listed.runs.items)
    fronts: dict[bytes, list[Column]] = {}
    for item in listed.outputs.values():
        fronts.setdefault(item.description.name, []).extend(item.runs)

    def moved(item: MatchedSection) -> MatchedSection:
        runs = [run[~is_moved[run]] for run in item.runs]
        if runs:
            runs[0] = join([*fronts.pop(item.description.name, []), runs[0]])
        return item._replace(runs=runs)

    statements = [moved(item) if isinstance(item, MatchedSection) else item for item in matching.statements]
    return Matching(statements, matching.orphans[~is_moved[matching.orphans]], matching.kept | listed.kept)
