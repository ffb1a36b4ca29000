"""Step 3: which sections, records and relocations go into the output."""
