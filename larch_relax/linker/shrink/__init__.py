"""--icf and --drop-padding: giving up what compiled code does not rely on, for size."""
