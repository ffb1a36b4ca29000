"""Load, resolve, place, relax, relocate, write."""
