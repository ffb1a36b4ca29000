"""Step 6: the bytes of the output, and the texts that describe it."""
