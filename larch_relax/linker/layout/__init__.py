"""Layout: running the script to give everything an address, and building segments. Relaxation repeats it."""
