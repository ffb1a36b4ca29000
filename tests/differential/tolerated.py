"""The differences from the peers that are not faults. docs/differences.md lists the same.

A rule belongs here only if the peers are wrong, or the difference is harmless and by design.
"""

import re

SCRIPTED = ("assignment", "hidden-assignment", "provide", "provide-hidden", "defsym")


def accepting(verdicts):
    return [verdicts[peer] for peer in ("gnu", "lld") if verdicts[peer].error is None]


def we_refuse(difference):
    return difference.kind == "acceptance" and difference.larch != "links"


def is_about_the_winner(difference):
    """Another choice of definition can explain it. None explains a program that finds no definition."""
    if difference.kind != "fact":
        return False
    if difference.name == "loader":
        return difference.larch == "loads"
    return not (difference.name.startswith("seen by reference") and difference.larch == "null")


def is_undefined_weak(plan, ours):
    """Neither the output nor a library that it needs has a definition for a weak reference."""
    offered = plan.visibility == "default" and any(
        f"lib{provider.number}.so" in ours.facts.get("needed", ())
        for provider in plan.providers
        if provider.visibility in ("default", "protected") and not (provider.version or plan.version)
    )
    return plan.binding == "weak" and ours.facts.get("defined") is False and not offered


def peers_give_a_bad_address(plan, difference, verdicts):
    """Each peer that links makes a program that crashes or misses the symbol. Ours works, or is refused."""
    peers = accepting(verdicts)
    cannot_start = all(peer.facts.get("loader") == "undefined symbol" for peer in peers)
    ours_starts = difference.kind == "fact" and verdicts["larch"].facts.get("loader") == "loads"
    if peers and cannot_start and (we_refuse(difference) or ours_starts):
        return True
    return peers and all("bad address" in peer.defects for peer in peers) and not verdicts["larch"].defects


def text_relocation_needs_asking(plan, difference, verdicts):
    """Like lld, we want -z notext. Here lld misses that a read-only word needs the loader."""
    needed = verdicts["gnu"].facts.get("text relocations") and "-z notext" not in plan.options
    return we_refuse(difference) and needed and "read-only" in difference.larch and plan.position_independent


def fixed_address_in_moving_code(plan, difference, verdicts):
    """In code that moves, peers allow a GOT slot's absolute address, or the distance to a constant."""
    slot = {"got-absolute", "ie-absolute"} & set(plan.references)
    branch = (plan.calls or "distance" in str(difference.larch)) and any(
        provider.kind == "absolute" for provider in plan.providers
    )
    if not (we_refuse(difference) and plan.position_independent):
        return False
    to_constant = any(provider.kind == "absolute" for provider in plan.providers)
    if to_constant and "R_LARCH_PCREL20_S2" in difference.larch:
        return True
    to_nothing = plan.binding == "weak" and "pcrel32" in plan.references and plan.mixes_tls
    return "fixed address" in difference.larch and (slot or branch or to_nothing)


def gnu_cannot_copy(plan, difference, verdicts):
    """GNU ld has no copy relocations and gives a wrong address instead, so only lld can judge a copy."""
    copies = any(row.startswith("copy") for row in verdicts["larch"].facts.get("relocations", []))
    # lld never lets a library override a common symbol, so it makes no copy there either.
    lld_is_out = difference.lld in ("refuses", "-") or plan.has_common_and_library
    return copies and is_about_the_winner(difference) and lld_is_out


def lld_resolves_otherwise(plan, difference, verdicts):
    """lld takes members of earlier archives first, and ignores libraries' commons. We do as GNU ld does.

    So where GNU ld refuses such a link for another cause, lld's choice of definition is no guide.
    """
    split = plan.has_common_and_library or (plan.has_early_archive and len(plan.providers) > 1)
    return split and is_about_the_winner(difference) and difference.gnu == "refuses"


def both_peers_stumble(plan, difference, verdicts):
    """A valid link fails in both, for unrelated causes.

    GNU ld fails an assertion, lacks copy relocations, will not return to an archive, or minds a library that
    the program does not use. lld lacks or misjudges a relocation, cannot leave a versioned name undefined,
    takes an earlier archive's member that clashes, or does not follow DT_NEEDED.
    """
    if difference.kind != "acceptance" or difference.larch != "links" or verdicts["larch"].defects:
        return False
    unused = any(provider.place in ("indirect", "as-needed") for provider in plan.providers)
    gnu = (
        re.search("assertion fail|when making a PIE", difference.gnu)
        or unused
        or (plan.has_early_archive and re.search("undefined|no symbol version", difference.gnu))
    )
    clash = plan.has_early_archive and re.search("duplicate|undefined", difference.lld)
    lld = re.search("R_LARCH|(undefined symbol|discarded section): x@|undefined reference", difference.lld)
    return gnu and (clash or lld)


def fewer_text_relocations(plan, difference, verdicts):
    """A read-only reference may be settled in the link, not by the loader, if the program is sound."""
    peers = [peer.facts["text relocations"] for peer in accepting(verdicts)]
    spared = all(peers) and verdicts["larch"].facts.get("text relocations") is False
    if difference.name == "text relocations":
        return spared and not verdicts["larch"].defects
    return (
        spared
        and is_undefined_weak(plan, verdicts["larch"])
        and difference.name in ("imports", "relocations")
    )


def gnu_truncates(plan, difference, verdicts):
    """GNU ld cuts off what does not fit its field. It fits for lld only since its programs start lower."""
    high = not plan.position_independent and "--image-base=0x200000" not in plan.options
    if not (high and we_refuse(difference) and "out of range" in difference.larch):
        return False
    # Instructions can be rewritten to reach an undefined weak symbol, but a 32-bit word cannot.
    cut = "bad address" in verdicts["gnu"].defects or plan.mixes_tls or plan.calls
    return "R_LARCH_32" in difference.larch or (cut and verdicts["lld"].facts["defined"])


def undefined_weak_always_links(plan, difference, verdicts):
    """Any instruction can be made to give 0 for an undefined weak symbol, and we do. Peers refuse some."""
    ours = verdicts["larch"]
    is_null = is_undefined_weak(plan, ours) and not ours.defects
    refused = all(re.search("R_LARCH|assertion fail", str(text)) for text in (difference.gnu, difference.lld))
    return difference.kind == "acceptance" and is_null and refused


def thread_local_against_plain(plan, difference, verdicts):
    """We refuse every such mix. The peers miss it in scripts, untyped symbols and overridden libraries."""
    return we_refuse(difference) and plan.mixes_tls and "thread-local" in difference.larch


def symbols_that_only_gnu_defines(plan, difference, verdicts):
    """Like GNU ld and unlike lld, we define _end, _edata, __bss_start and a symbol for each version."""
    if difference.name != "other exports" or difference.lld == "refuses":
        return False
    if difference.gnu != "refuses" and set(difference.gnu) - {"V1", "V2"} != set(difference.larch):
        return False
    return set(difference.larch) - {"_end", "_edata", "__bss_start", "V1", "V2"} == set(difference.lld)


def program_exports_no_ifunc(plan, difference, verdicts):
    """A program that uses its own IFUNC exports the IPLT entry: libraries are relocated before it is."""
    if difference.name != "exports" or plan.output == "shared":
        return False
    as_ifunc = [row.replace(" func", " ifunc") for row in difference.larch]
    return as_ifunc in (difference.gnu, difference.lld)


def protected_variable_cannot_be_copied(plan, difference, verdicts):
    """A library's protected variable overrides a common. lld ignores it, and GNU ld gives a wrong address."""
    is_protected = any(provider.visibility == "protected" for provider in plan.providers)
    cannot_copy = is_protected or "-z nocopyreloc" in plan.options
    return (
        we_refuse(difference)
        and "cannot copy" in difference.larch
        and plan.has_common_and_library
        and cannot_copy
    )


def no_agreed_winner(plan, difference, verdicts):
    """Rival definitions, one of them versioned, excluded or assigned, on which the two peers do not agree.

    Each then follows the order of its own passes. We follow the table in symbols/resolve.py.
    """
    rivals = len(plan.providers) + plan.partial > 1 or plan.user or "x@V1" in str(difference.larch)
    special = any(p.version or p.section == "excluded" or p.place in SCRIPTED for p in plan.providers)
    special = special or plan.has_common_and_library
    seen = [{k: v for k, v in peer.facts.items() if k.startswith("seen by")} for peer in accepting(verdicts)]
    split = difference.gnu != difference.lld or (len(seen) == 2 and all(seen) and seen[0] != seen[1])
    return is_about_the_winner(difference) and rivals and special and split


def undefined_weak_is_settled(plan, difference, verdicts):
    """A reference that the loader cannot fill is 0 for good. Peers may bind it to a stub."""
    is_null = is_undefined_weak(plan, verdicts["larch"])
    is_direct = plan.visibility != "default" or re.search(
        "pcrel|word32|le|desc|gd-pcaddi", " ".join(plan.references)
    )
    gives_0 = difference.name.startswith("seen by reference") and difference.larch in ("null", "zeros")
    return is_null and is_direct and (gives_0 or difference.name in ("imports", "relocations"))


def an_assignment_counts_from_the_start(plan, difference, verdicts):
    """The peers evaluate it late, so they may take a member for its name, or bind it by an earlier type."""
    assigned = any(provider.place in SCRIPTED for provider in plan.providers)
    is_typed = difference.name == "relocations" and "-Bsymbolic-functions" in plan.options
    return assigned and len(plan.providers) > 1 and (difference.name == "members" or is_typed)


def a_version_is_not_the_plain_name(plan, difference, verdicts):
    """x@V1 and x stay two symbols unless an x@@V1 joins them. The peers join them by way of other files."""
    has_both = len(plan.providers) > 1 and "x@V1" in str(plan)
    is_plain = difference.kind == "fact" and re.match("defined|exports|needed|seen by", difference.name)
    # The loader does bind a library's plain x to the program's x@V1.
    only_peers_refuse = difference.larch == "links" and re.search("by DSO|libuser.so: undef", difference.gnu)
    is_served = only_peers_refuse and verdicts["larch"].facts.get("loader") == "loads"
    return (has_both and is_plain) or ("x@V1" in str(plan) and is_served)


def a_dropped_symbol_needs_no_version(plan, difference, verdicts):
    """The peers want a script to define the version of a symbol whose section is not linked."""
    dropped = any(provider.section == "excluded" and provider.version for provider in plan.providers)
    return dropped and difference.larch == "links" and "undefined version" in difference.lld


def an_ifunc_is_a_function(plan, difference, verdicts):
    """-Bsymbolic-functions binds it too."""
    has_ifunc = any(provider.kind == "ifunc" for provider in plan.providers)
    return has_ifunc and "-Bsymbolic-functions" in plan.options and difference.name == "relocations"


def a_common_is_large_enough(plan, difference, verdicts):
    """It takes a library's larger size even if it is protected, since the library will still use it."""
    grown = plan.has_common_and_library and plan.visibility == "protected"
    return grown and difference.name in ("exports", "size")


def an_overridden_library_is_not_needed(plan, difference, verdicts):
    """GNU ld keeps an --as-needed library for a symbol that a later object defines. Here lld refuses."""
    places = {provider.place for provider in plan.providers}
    return difference.name == "needed" and difference.lld == "refuses" and {"as-needed", "object"} <= places


def script_asks_for_it(plan, difference, verdicts):
    """A script can demand a layout that no kernel loads. We obey it where GNU ld does, or else lld."""
    obeyed = any(difference.name in peer.defects for peer in accepting(verdicts)[:1])
    return plan.own_layout and difference.kind == "defect" and obeyed


def less_writable_code(plan, difference, verdicts):
    """GNU ld may put code and variables in one segment where we need not."""
    return difference.name.startswith("writable code") and difference.larch is False


def gnu_splits_a_page(plan, difference, verdicts):
    """The script puts variables on a page of code. GNU ld rounds their load address, which parts them."""
    moved = plan.own_layout and "AT(" in plan.script.text and "SIZEOF_HEADERS" in plan.script.text
    return moved and difference.name.startswith("writable code")


def unloaded_sections_stay(plan, difference, verdicts):
    """--gc-sections keeps a section without SHF_ALLOC, as lld does. Here lld refuses for another cause."""
    if not (difference.name.startswith("kept:s") and difference.larch is True):
        return False
    return difference.lld == "refuses" and "a" not in plan.pieces[int(difference.name[6:])].flags


def lld_collects_otherwise_under_r(plan, difference, verdicts):
    """A note keeps what it points at under -r too, as in GNU ld, which here refuses for another cause."""
    noted = {f"kept:s{piece.target}" for piece in plan.pieces if piece.type == "note"}
    return bool(plan.partial) and difference.gnu == "refuses" and difference.name in noted


def gnu_damages_unwind_records(plan, difference, verdicts):
    """GNU ld cannot read the .eh_frame of its own -r --gc-sections. lld has its own INSERT and -N."""
    if not (plan.partial and ".eh_frame" in (verdicts["gnu"].error or "")):
        return False
    no_anchor = difference.kind == "acceptance" and "unable to insert" in difference.lld
    return no_anchor or ("-N" in plan.options and difference.name.startswith("section flags"))


def link_order_survives_collection(plan, difference, verdicts):
    """A SHF_LINK_ORDER section goes with its leader, or keeps it if it is retained itself. The peers fail."""
    followers = [piece for piece in plan.pieces if piece.follows is not None]
    if not (followers and "--gc-sections" in [*plan.options, *(plan.partial or [])]):
        return False
    if difference.kind == "acceptance":
        causes = "sh_link|__st(art|op)_table|in discarded section"
        return difference.larch == "links" and re.search(causes, difference.gnu)
    script = plan.script.text if plan.script else ""
    retained = [p for p in followers if "R" in p.flags or re.search(rf"KEEP\(\S*\({p.name}\)", script)]
    names = {f"kept:s{number}" for piece in retained for number in (piece.number, piece.follows)}
    return difference.name in names and difference.larch is True


def bounds_of_an_empty_section(plan, difference, verdicts):
    """Like lld, we bound an output section that has no inputs. Here lld refuses for another cause."""
    named = plan.script and "table" in plan.script.covered and difference.kind == "acceptance"
    empty = not any(piece.name == "table" and "e" not in piece.flags for piece in plan.pieces)
    return named and empty and "__start_table" in difference.gnu and "_table" not in difference.lld


def one_name_is_one_section(plan, difference, verdicts):
    """GNU ld parts orphans of one name by type, so __start_NAME misses some. We store the zeros."""
    types = {piece.type for piece in plan.pieces if piece.name == "table"}
    if difference.name.startswith("bounds hold") and len(types) > 1:
        return difference.name.endswith(str(difference.larch))
    if not difference.name.startswith("section type:s") or len(types) < 2:
        return False
    return plan.pieces[int(re.search(r"\d+", difference.name)[0])].name == "table"


def gnu_puts_variables_in_rom(plan, difference, verdicts):
    """A .bss with no inputs and no region is not writable to GNU ld, so attributes choose the ROM for it."""

    def bss_address(linker):
        found = (value for name, value in verdicts[linker].facts.items() if name.startswith("address:.bss "))
        return int(str(next(found, 0)), 0)

    has_regions = plan.script and "rom (rx)" in plan.script.text and difference.name.startswith("address:")
    return has_regions and 0 < bss_address("gnu") < 0x400000 <= bss_address("larch")


def gnu_strands_an_overlay(plan, difference, verdicts):
    """When an OVERLAY inherits a load region, GNU ld loads only its first section there."""
    inherits = plan.overlays and re.search(r"AT > rom.*} } > ram(?! AT)", plan.script.text, re.DOTALL)
    if not (inherits and difference.name.startswith("load address:")):
        return False
    facts = verdicts["larch"].facts
    loads = [int(load, 16) for name, load in facts.items() if name.startswith("load address:.over")]
    return int(difference.larch, 16) >= min(loads, default=0)


def gnu_forgets_the_load_offset(plan, difference, verdicts):
    """Behind an OVERLAY without contents, GNU ld loads sections where they run, despite an earlier AT."""
    if not (plan.overlays and "AT(" in plan.script.text and difference.name.startswith("load address:")):
        return False
    is_empty = not any(name.startswith("size:.over") for name in verdicts["larch"].facts)
    return is_empty and difference.name.endswith(f" at {difference.gnu}")


def gnu_loses_a_fill(plan, difference, verdicts):
    """GNU ld makes a .rodata of gaps alone into writable zeros, whatever FILL says."""
    has_no_inputs = difference.name.startswith("gaps:.rodata ") and difference.name.endswith("around []")
    return has_no_inputs and difference.gnu.startswith(" (") and "FILL" in plan.script.text


def gnu_misstates_a_load_address(plan, difference, verdicts):
    """Behind zeros in one PHDRS segment, GNU ld's header differs from its own LOADADDR. We add a header."""
    # Only the sections that have a size but no load address are zeros.
    facts, start = verdicts["larch"].facts, difference.name.rpartition(" at ")[2]
    unstored = [name for name in facts if name[:5] == "size:" and f"load address:{name[5:]}" not in facts]
    in_rom = plan.script and "PHDRS" in plan.script.text and "AT > rom" in plan.script.text
    if not (in_rom and difference.name.startswith("load address:")):
        return False
    return any(int(name.rpartition(" at ")[2], 16) < int(start, 16) for name in unstored)


TOLERATED = {
    "symbols": [
        peers_give_a_bad_address,
        text_relocation_needs_asking,
        fixed_address_in_moving_code,
        gnu_cannot_copy,
        lld_resolves_otherwise,
        both_peers_stumble,
        fewer_text_relocations,
        gnu_truncates,
        undefined_weak_always_links,
        thread_local_against_plain,
        symbols_that_only_gnu_defines,
        program_exports_no_ifunc,
        protected_variable_cannot_be_copied,
        no_agreed_winner,
        undefined_weak_is_settled,
        an_assignment_counts_from_the_start,
        a_version_is_not_the_plain_name,
        a_dropped_symbol_needs_no_version,
        an_ifunc_is_a_function,
        a_common_is_large_enough,
        an_overridden_library_is_not_needed,
    ],
    "sections": [
        script_asks_for_it,
        less_writable_code,
        gnu_splits_a_page,
        unloaded_sections_stay,
        lld_collects_otherwise_under_r,
        gnu_damages_unwind_records,
        link_order_survives_collection,
        bounds_of_an_empty_section,
        one_name_is_one_section,
        gnu_puts_variables_in_rom,
        gnu_strands_an_overlay,
        gnu_loses_a_fill,
        gnu_forgets_the_load_offset,
        gnu_misstates_a_load_address,
    ],
}
