"""DWARF's numbers, as constants that compile away. A test compares them with those of pyelftools."""

from typing import Final

DW_CFA_nop: Final = 0x00
DW_CFA_advance_loc1: Final = 0x02
DW_CFA_advance_loc2: Final = 0x03
DW_CFA_advance_loc4: Final = 0x04
DW_CFA_restore_extended: Final = 0x06
DW_CFA_undefined: Final = 0x07
DW_CFA_same_value: Final = 0x08
DW_CFA_register: Final = 0x09
DW_CFA_remember_state: Final = 0x0A
DW_CFA_restore_state: Final = 0x0B
DW_CFA_def_cfa: Final = 0x0C
DW_CFA_def_cfa_register: Final = 0x0D
DW_CFA_def_cfa_offset: Final = 0x0E
DW_CFA_offset_extended_sf: Final = 0x11
DW_CFA_def_cfa_sf: Final = 0x12
DW_CFA_def_cfa_offset_sf: Final = 0x13
DW_CFA_val_offset: Final = 0x14
DW_CFA_val_offset_sf: Final = 0x15
DW_CFA_val_expression: Final = 0x16
DW_CFA_GNU_window_save: Final = 0x2D
DW_CFA_advance_loc: Final = 0x40
DW_CFA_offset: Final = 0x80
DW_CFA_restore: Final = 0xC0

DW_FORM_udata: Final = 0x0F
DW_FORM_data16: Final = 0x1E
DW_FORM_line_strp: Final = 0x1F

DW_LANG_Mips_Assembler: Final = 0x8001

DW_LNCT_path: Final = 0x01
DW_LNCT_directory_index: Final = 0x02
DW_LNCT_MD5: Final = 0x05
DW_LNCT_LLVM_source: Final = 0x2001

DW_LNE_end_sequence: Final = 0x01
DW_LNE_set_address: Final = 0x02
DW_LNE_set_discriminator: Final = 0x04

DW_LNS_advance_pc: Final = 0x02
DW_LNS_advance_line: Final = 0x03
DW_LNS_set_file: Final = 0x04
DW_LNS_set_column: Final = 0x05
DW_LNS_negate_stmt: Final = 0x06
DW_LNS_set_basic_block: Final = 0x07
DW_LNS_fixed_advance_pc: Final = 0x09
DW_LNS_set_prologue_end: Final = 0x0A
DW_LNS_set_epilogue_begin: Final = 0x0B
DW_LNS_set_isa: Final = 0x0C

DW_OP_addr: Final = 0x03
DW_OP_GNU_encoded_addr: Final = 0xF1

DW_RLE_start_end: Final = 0x06

DW_UT_compile: Final = 0x01
