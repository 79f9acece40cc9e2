# A program whose every step is known, for 64 and 32 bits. It dies of a call through a null pointer.
#
# The section `completed` lists the instructions that complete, in order, and `cut_off` the places
# from which control is taken away.

#ifdef __x86_64__
#define SP %rsp
#define AX %rax
#define BX %rbx
#define BP %rbp
#define SI %rsi
#define DI %rdi
#define WORD .quad
#else
#define SP %esp
#define AX %eax
#define BX %ebx
#define BP %ebp
#define SI %esi
#define DI %edi
#define WORD .long
#endif

#define SIGILL 4
#define SIGTRAP 5
#define SIGFPE 8
#define SIGSEGV 11
#define WILD 0x7654321

.macro list table, address
    .pushsection \table, "a"
    .long \address
    .popsection
.endm

# The instruction completes once.
.macro once instruction:vararg
    list completed, .Lhere\@
.Lhere\@: \instruction
.endm

# The instruction does not complete.
.macro never instruction:vararg
    list cut_off, .Lhere\@
.Lhere\@: \instruction
.endm

# The handler runs, and goes on at the address in BP.
.macro handled
    list completed, handler
.endm

.macro sigaction signal, action
#ifdef __x86_64__
    once mov $\signal, %edi
    once mov $\action, %esi
    once xor %edx, %edx
    once mov $8, %r10d
    once mov $13, %eax
    once syscall
#else
    once mov $\signal, %ebx
    once mov $\action, %ecx
    once xor %edx, %edx
    once mov $8, %esi
    once mov $174, %eax
    never int $0x80
#endif
.endm

    .text
handler:
    jmp *BP

    .globl _start
_start:
    sigaction SIGILL, catch
    sigaction SIGTRAP, catch
    sigaction SIGFPE, catch
    sigaction SIGSEGV, catch

    # A `rep` counts once: with no round, and with many that touch fresh pages.
    once mov $buffer, %edi
    once xor %ecx, %ecx
    once rep stosb
    once mov $5 * 4096, %ecx
    once rep stosb
    once mov $buffer, %edi
    once mov $buffer + 1, %esi
    once mov $100, %ecx
    once repe cmpsb

    # A fault in the middle of a block, and one in its first instruction.
    once xor %ebx, %ebx
    once mov $1f, %ebp
    never mov (BX), %eax
    nop
    handled
1:  once mov $1f, %ebp
    once jmp 2f
2:  never mov (BX), %eax
    jmp 2b
    handled

    # A `rep` that faults after some rounds.
1:  once mov $1f, %ebp
    once mov $buffer + 4 * 4096, %edi
    once mov $-1, %ecx
    once mov DI, SI
    never rep lodsb
    handled

    # Other exceptions.
1:  once mov $1f, %ebp
    never ud2
    handled
1:  once mov $1f, %ebp
    never div %ebx
    handled
1:  once mov $1f, %ebp
    never int3
    handled

    # An indirect call that faults itself, one whose target faults, and a wild return.
1:  once mov $1f, %ebp
    never call *(BX)
    handled
1:  once mov $1f, %ebp
    once call *BX
    list cut_off, 0
    handled
1:  once mov $1f, %ebp
    once push $WILD
    once ret
    list cut_off, WILD
    handled

    # Branches to themselves complete each time.
1:  once push $1f
    once push $2f
2:  once ret
    list completed, 2b
1:  once mov $3, %ecx
2:  once loop 2b
    list completed, 2b
    list completed, 2b

    # QEMU starts these over: a misaligned atomic, and a store into the block that is running.
    once lock incl buffer + 63
    once movw $0x01eb, 1f
1:  once nop
    nop
    hlt

    # Code that has run is changed from `nop; nop` into a jump, and back.
.macro call_patched bytes, steps:vararg
    once movw $\bytes, patched
    once call patched
    .irp step, \steps
    list completed, patched + \step
    .endr
.endm
    call_patched 0x9090, 0, 1, 2
    call_patched 0x01eb, 0, 3, 4
    call_patched 0x9090, 0, 1, 2

    sigaction SIGSEGV, default
    once xor %eax, %eax
    once call *AX
    list cut_off, 0

patched:
    nop
    nop
    ret
    nop
    ret

    .data
    # The handler, SA_NODEFER | SA_RESTORER | SA_SIGINFO, the restorer and the mask.
catch:
    WORD handler, 0x44000004, handler, 0, 0
default:
    WORD 0, 0, 0, 0, 0

    .bss
    .balign 4096
buffer:
    .skip 5 * 4096

    .section .note.GNU-stack, "", @progbits
