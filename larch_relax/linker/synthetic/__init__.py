"""The sections that the linker makes: GOT, PLT, copies, notes, and the tables for the loader."""
