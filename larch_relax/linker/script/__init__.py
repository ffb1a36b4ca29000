"""The languages of linker scripts and version scripts."""
