/* What the programs of symbols.py need of a C library. With -DSTART, the entry point too. */
#include <elf.h>
#pragma GCC visibility push(hidden)

typedef unsigned long word;
register word **thread __asm__("$tp");

static inline void call_kernel(word number, word a, word b, word c) {
  register word a7 __asm__("$a7") = number, a0 __asm__("$a0") = a;
  register word a1 __asm__("$a1") = b, a2 __asm__("$a2") = c;
  __asm__ volatile("syscall 0" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2)
                   : "memory", "$t0", "$t1", "$t2", "$t3", "$t4", "$t5", "$t6", "$t7", "$t8");
}

void *__tls_get_addr(word *index) { return (char *)thread[-2][2 * index[0]] + index[1]; }

/* Writes who looked, the address that it got, and the first word there.
   Every definition starts with `ori $a0, $zero, N`. A PLT entry is called, to learn which it leads to. */
void report(word who, word address) {
  word record[3] = {who, address, 0};
  if (address >= 0x10000) {
    record[2] = *(unsigned *)address;
    if ((record[2] & 0xfe00001f) == 0x1c00000f || (record[2] & 0xfc00001f) == 0x1800000f)
      record[2] = 0x03800004 | ((word (*)(void))address)() << 10;
  }
  call_kernel(64, 1, (word)record, sizeof record);
}

#ifdef START
void probe(void);
word static_descriptor(void);
extern Elf64_Rela __rela_iplt_start[] __attribute__((weak)), __rela_iplt_end[] __attribute__((weak));
extern Elf64_Ehdr __ehdr_start;
static word block[512] __attribute__((aligned(64))), vector[4];

__asm__(".text\n.globl _start\n_start: b start\n"
        "static_descriptor: ld.d $a0, $a0, 8\nret");

static void relocate(word base, Elf64_Rela *row, word size, Elf64_Sym *symbols) {
  for (; size; row++, size -= sizeof *row) {
    word *place = (word *)(base + row->r_offset), value = row->r_addend, bias = 0;
    if (ELF64_R_SYM(row->r_info)) {
      Elf64_Sym *symbol = symbols + ELF64_R_SYM(row->r_info);
      value += symbol->st_value;
      bias = symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS ? 0 : base;
    }
    switch (ELF64_R_TYPE(row->r_info)) {
    case R_LARCH_NONE: break;
    case R_LARCH_RELATIVE: *place = base + value; break;
    case R_LARCH_IRELATIVE: *place = ((word (*)(void))(base + value))(); break;
    case R_LARCH_64: case R_LARCH_JUMP_SLOT: *place = bias + value; break;
    case R_LARCH_TLS_DTPMOD64: *place = 1; break;
    case R_LARCH_TLS_DTPREL64: case R_LARCH_TLS_TPREL64: *place = value; break;
    case R_LARCH_TLS_DESC64: place[0] = (word)static_descriptor; place[1] = value; break;
    default: call_kernel(93, 99, 0, 0);
    }
  }
}

/* Does the loader's work for a static program. */
static void load(void) {
  Elf64_Phdr *segments = (void *)((char *)&__ehdr_start + __ehdr_start.e_phoff);
  word base = __ehdr_start.e_type == ET_DYN ? (word)&__ehdr_start : 0;
  static word tags[DT_NUM];
  for (Elf64_Phdr *s = segments; s < segments + __ehdr_start.e_phnum; s++) {
    if (s->p_type == PT_DYNAMIC)
      for (Elf64_Dyn *d = (void *)(base + s->p_vaddr); d->d_tag; d++)
        if (d->d_tag < DT_NUM) tags[d->d_tag] = d->d_un.d_val;
    if (s->p_type == PT_TLS)
      for (word n = 0; n < s->p_filesz; n++) ((char *)(block + 8))[n] = ((char *)base + s->p_vaddr)[n];
  }
  block[6] = (word)vector;
  vector[2] = (word)(block + 8);
  __asm__ volatile("move $tp, %0" : : "r"(block + 8) : "memory");
  relocate(base, (void *)(base + tags[DT_RELA]), tags[DT_RELASZ], (void *)(base + tags[DT_SYMTAB]));
  relocate(base, (void *)(base + tags[DT_JMPREL]), tags[DT_PLTRELSZ], (void *)(base + tags[DT_SYMTAB]));
  if (!base) relocate(0, __rela_iplt_start, (word)__rela_iplt_end - (word)__rela_iplt_start, 0);
}

void start(void) {
  if (!thread) load();
  probe();
  call_kernel(93, 0, 0, 0);
}
#endif
