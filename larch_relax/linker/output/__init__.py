"""Writing the output: applying relocations, copying sections, and the symbol table."""
