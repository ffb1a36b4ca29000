"""The options of other linkers that have nothing to do here, and those that are refused."""

from larch_relax.gnu_options import Option
from larch_relax.linker.options.actions import Parse, no_effect, number, one_of

# fmt: off
INERT: list[Option[Parse]] = [
    Option("flto flto-partition fuse-ld", "[VALUE]", no_effect, "For the compiler's driver"),
    Option("map-whole-files no-map-whole-files Qy qmagic", "", no_effect, "GNU ld ignores them too"),
    Option("assert", "KEYWORD", no_effect, "GNU ld ignores it too"),
    Option("G gpsize", "SIZE", lambda _, size: number(size), "LoongArch has no small data"),
    Option("A architecture", "NAME", lambda _, name: one_of("loongarch32", "loongarch64")(name.lower()),
           "The objects say which it is"),
    Option("EL embedded-relocs traditional-format", "", no_effect, "For other machines and formats"),
    Option("warn-constructors warn-multiple-gp warn-alternate-em", "", no_effect, "The same"),
    Option("O thread-count hash-size max-cache-size", "NUMBER", no_effect, "Tuning"),
    Option("threads", "[VALUE]", no_effect, ""),
    Option("g no-threads no-keep-memory reduce-memory-overheads", "", no_effect, ""),
    Option("fork no-fork quick-exit no-quick-exit detach no-detach", "", no_effect, ""),
    Option("mmap-output-file no-mmap-output-file", "", no_effect, ""),
    Option("apply-dynamic-relocs no-apply-dynamic-relocs", "", no_effect, "The loader reads only addends"),
    Option("gnu-unique warn-once strip-discarded no-ld-generated-unwind-info", "", no_effect, "Always so"),
    Option("no-accept-unknown-input-arch no-ctf-variables no-gdb-index", "", no_effect, ""),
    Option("no-call-graph-profile-sort no-dependent-libraries no-warn-backrefs", "", no_effect, ""),
]
# fmt: on

REFUSED = {
    "EB": "LoongArch is little-endian",
    "accept-unknown-input-arch": "only LoongArch objects can be linked; -b binary takes any file as data",
    "c mri-script": "write the script in the language of -T",
    "enable-non-contiguous-regions enable-non-contiguous-regions-warnings": (
        "a section's size depends on where it lands, so name the sections of each region"
    ),
    "out-implib force-exe-suffix": "it is for Windows; --just-symbols reads a program's addresses",
    "split-by-file split-by-reloc task-link": "it is for COFF",
    "version-exports-section default-imported-symver": "use --version-script or .symver",
    "no-strip-discarded": "a symbol in a discarded section has no address",
    "disable-multiple-abs-defs": "a script's assignment always wins over an object's symbol",
    "error-handling-script": "no program is run on an error; the Python API gives each error as data",
    "ctf-variables ctf-share-types": "CTF data is not merged",
    "plugin-save-temps": "pass -save-temps to the compiler, which keeps those files itself",
    "gdb-index": "run gdb-add-index on the output",
}
REFUSED_KEYWORDS = {"memory-seal": "no loader for LoongArch acts on it"}
