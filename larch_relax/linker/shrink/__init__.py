"""Step 5: putting `larch_relax.relax` to work on a whole link."""
