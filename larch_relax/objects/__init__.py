"""Relocatable objects as one set of tables, and what their relocations mean. For `check` and `settle`."""
