SECTIONS {
    /* LINEAR_BASE + IMAGE, of src/monitor/ram.rs. The image begins with its entry point. */
    . = 0xffffffff80004000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    /* With the zeroed variables in the image, its size tells the monitor whether it fits. */
    .data : { *(.rodata .rodata.* .data .data.* .got .bss .bss.*) }
    /DISCARD/ : { *(.eh_frame* .defmt*) }
}
