# Exits. Tracing starts at this program's address, since the kernel's own are random.
        .globl _start
_start: mov $60, %eax
        xor %edi, %edi
        syscall
