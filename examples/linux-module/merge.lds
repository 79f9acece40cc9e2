/* Rust gives each function and constant a section, and the module loader would keep them all. */
SECTIONS {
	.text 0 : { *(.text .text.*) }
	.rodata 0 : { *(.rodata .rodata.*) }
	.data 0 : { *(.data .data.*) }
	.bss 0 : { *(.bss .bss.*) }
	/DISCARD/ : { *(.llvmbc .llvmcmd .eh_frame) }
}
