"""ELF files and archives, read and written with layouts taken from pyelftools."""
