"""Step 1: finding the files, and choosing archive members."""
