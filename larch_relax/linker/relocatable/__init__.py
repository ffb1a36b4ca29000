"""-r: joining objects into one that any linker can still relax rightly."""
