# A program, a kernel, and a trace of them with each event that the software tracer never writes.
# The sections .user, .kernel and .trace become files of their own.

.macro psb
    .fill 8, 2, 0x8202
.endm
.macro psbend
    .byte 0x02, 0x23
.endm
.macro tsc value
    .byte 0x19
    .long \value
    .byte 0, 0, 0
.endm
.macro ip opcode, address
    .byte \opcode | 0xc0
    .quad \address
.endm
#define TIP ip 0x0d,
#define PGE ip 0x11,
#define FUP ip 0x1d,
#define PGD .byte 0x01
#define TAKEN .byte 0x06
#define NOT_TAKEN .byte 0x04
#define MODE_64 .byte 0x99, 0x01
#define TSX(bits) .byte 0x99, 0x20 | bits
#define CBR(ratio) .byte 0x02, 0x03, ratio, 0

.section .user, "ax"
.globl _start
_start:
    call work
back:
    nop
lost:
    nop
found:
    jmp *%rax
work:
    nop
note:
    ptwrite %rax
    syscall
begin:
    xbegin fallback
    jz commit
    nop
commit:
    xend
retry:
    xbegin fallback
    nop
abort:
    nop
fallback:
    nop
struck:
    jnz work
    ret

.section .kernel, "ax"
.globl entry, idle, handler
entry:
    call idle
    sysretq
idle:
    nop
sleep:
    mwait
    ret
handler:
    nop
    iretq

.section .trace, "a"
    psb; tsc 1000000000; CBR(24); psbend
    MODE_64; PGE _start
    tsc 1000001000
    .byte 0x02, 0xb2; .ascii "ptrail\0\0"; FUP note
    TIP entry
    tsc 1000002000
    .byte 0x02, 0xc2; .long 0x21, 1                 # MWAIT
    .byte 0x02, 0x22, 0x00, 0x21                    # PWRE
    .byte 0x02, 0xe2; FUP sleep                     # EXSTOP
    tsc 1000003000
    CBR(31)
    .byte 0x02, 0xa2, 0x25, 0x01, 0, 0, 0           # PWRX
    TAKEN
    tsc 1000004000
    TIP begin
    TSX(1); FUP begin
    TAKEN
    TSX(0); FUP commit
    TSX(1); FUP retry
    tsc 1000005000
    TSX(2); FUP abort; TIP fallback
    FUP struck; TIP handler
    tsc 1000006000
    TIP struck
    NOT_TAKEN
    TAKEN
    psb; tsc 1000007000; MODE_64; FUP lost; CBR(31); psbend
    .byte 0x02, 0xf3; FUP found                     # OVF
    PGD
