"""Looking at objects and linked programs: dump, check and report."""
