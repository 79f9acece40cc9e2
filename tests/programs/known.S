/* A program that lists, in its section `expected`, the instructions that a trace must show. It is
   written in the order in which it runs. Instructions without `ran` must not be shown. */

#include <sys/syscall.h>

	.intel_syntax noprefix

	.macro expect address
	.pushsection expected, "a"
	.quad \address
	.popsection
	.endm

	.macro ran instruction:vararg
	expect .Lran\@
.Lran\@: \instruction
	.endm

	.macro system number, first=0, second=0, third=0, fourth=0, fifth=0
	ran mov edi, \first
	ran mov esi, \second
	ran mov edx, \third
	ran mov r10d, \fourth
	ran mov r8d, \fifth
	ran mov eax, \number
	ran syscall
	.endm

	/* The signal's handler is the one instruction at `label`. */
	.macro catch signal, label
	ran mov qword ptr [action], offset \label
	system SYS_rt_sigaction, \signal, "offset action", 0, 8
	.endm

	.macro handler label, instruction:vararg
	.subsection 1
\label:	ran \instruction
	ran ret
	.subsection 0
	expect restorer
	expect restorer + 5
	.endm

	.set SAVED_RCX, 152
	.set SAVED_RIP, 168
	.set SIZE, 1 << 20

	.globl _start
_start:
	/* No repetition, a few, and more than stepping could get through. */
	ran mov edi, offset buffer
	.irp count, 0, 5, SIZE-5
	ran mov ecx, \count
	ran rep stosb
	.endr

	/* A branch to itself is no repetition. */
	ran mov ecx, 3
1:	ran loop 1b
	expect 1b
	expect 1b

	/* No trap comes between these two. */
	ran mov eax, ss
	ran mov ss, eax
	ran nop

	catch 4, skip
	ud2
	handler skip, add qword ptr [rdx + SAVED_RIP], 2

	catch 5, trapped
	int3
	handler trapped, nop
	/* The handler is still there. */
	int3
	expect trapped
	expect trapped + 1
	expect restorer
	expect restorer + 5

	/* A repetition that faults half way counts when it completes. */
	catch 11, give_up
	system SYS_mprotect, "offset buffer + 4096", 4096
	ran mov edi, offset buffer
	ran mov ecx, SIZE
2:	rep stosb
	handler give_up, mov qword ptr [rdx + SAVED_RCX], 0
	expect 2b

	/* A signal with no handler, let in by the call, makes the kernel run the call again. */
	system SYS_rt_sigprocmask, 0, "offset only_sigwinch", 0, 8
	system SYS_getpid
	system SYS_kill, eax, 28
	system SYS_ppoll, 0, 0, "offset moment", "offset no_signals", 8
3:	expect 3b-2

	system SYS_exit, 0

restorer:
	mov eax, SYS_rt_sigreturn
	syscall

	.data
	/* SA_RESTORER and SA_SIGINFO */
action:	.quad 0, 0x04000004, restorer, 0
only_sigwinch:
	.quad 1 << 27
no_signals:
	.quad 0
moment:	.quad 0, 1000

	.bss
	.balign 4096
buffer:	.zero SIZE
