"""Step 2: one table of sections, one of symbols, and how each symbol binds."""
