"""LoongArch, stated once: instructions, registers, fields, relocations, the ALIGN addend."""
