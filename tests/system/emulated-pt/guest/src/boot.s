# The PVH entry point: 32-bit protected mode, with no paging.
.section .note.Xen, "aR", @note
.balign 4
.long 4, 4, 18
.asciz "Xen"
.long _start

.data
.balign 4096
# The first GiB is mapped to itself. Nested paging needs the user bit.
.globl page_tables
page_tables:
    .quad pointers + 7
    .fill 511, 8, 0
pointers:
    .quad 0x87
    .fill 511, 8, 0
segments:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff
segments_register:
    .word 23
    .long segments

.text
.code32
.globl _start
_start:
    mov $page_tables, %eax
    mov %eax, %cr3
    mov $0x20, %eax             # PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx       # EFER: SVM and long mode
    mov $0x1100, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80000011, %eax       # paging
    mov %eax, %cr0
    lgdt segments_register
    ljmp $8, $1f
.code64
1:  mov $16, %eax
    mov %eax, %ss
    mov $0x400000, %esp
    call main
