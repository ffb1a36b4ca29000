"""`*.o` on Windows, whose shells leave wildcards to the program."""

import glob

_FILE_SUFFIXES = (".s", ".sx", ".o", ".obj", ".a", ".so", ".elf")


def expand_wildcards(arguments: list[str]) -> list[str]:
    """Quotes are gone by now, so only the suffix tells a pattern for files from one for sections."""
    words = []
    for word in arguments:
        is_pattern = ("*" in word or "?" in word) and word.lower().endswith(_FILE_SUFFIXES) and word[0] != "-"
        # Brackets are no wildcards there.
        matches = sorted(glob.glob(word.replace("[", "[[]"))) if is_pattern else []
        words += matches or [word]
    return words
