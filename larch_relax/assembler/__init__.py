"""Text to statements, to sections with fixups, to an object."""
