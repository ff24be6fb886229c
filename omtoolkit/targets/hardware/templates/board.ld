/* A whole program on one of QEMU's boards. start.c reads the symbols. */
MEMORY {
  flash (rx) : ORIGIN = $flash_address, LENGTH = $flash_bytes
  ram (rw) : ORIGIN = $ram_address, LENGTH = $ram_bytes
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > flash
  .rodata : { *(.rodata*) } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > ram AT > flash
  .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > ram
  data_in_flash = LOADADDR(.data);
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
