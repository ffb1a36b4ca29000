"""What code reaches through a table, and what the loader reads: GOT, PLT and dynamic sections."""
