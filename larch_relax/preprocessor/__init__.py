"""The C preprocessor, as GCC runs it on assembly source."""
