"""Memory images: the loaded bytes of a program, without ELF around them."""
