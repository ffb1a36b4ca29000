"""Step 4: running the script to give everything an address. Relaxation repeats it."""
