"""Checks of the tables that a linker builds by itself, read as a loader or an unwinder reads them."""
