"""The directives that make sections, symbols, data and padding."""
