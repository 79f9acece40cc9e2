/* A 32-bit program with no C library. It calls the kernel by `int` and through the vDSO, which
   also holds the way back from its signal handler. */

enum { EXIT = 1, GETPID = 20, KILL = 37, SIGNAL = 48, SIGUSR1 = 10, AT_SYSINFO = 32 };

static volatile int caught;

static int by_int(int number, int first, int second) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second) : "memory");
    return number;
}

static int by_vdso(unsigned entry, int number, int first, int second) {
    __asm__ volatile("call *%3" : "+a"(number) : "b"(first), "c"(second), "S"(entry) : "memory");
    return number;
}

__attribute__((noinline)) static int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static void handler(int signal) { caught = fibonacci(signal); }

void begin(unsigned *stack) {
    unsigned *item = stack + stack[0] + 2;
    while (*item++) {}
    while (item[0] != AT_SYSINFO)
        item += 2;
    by_int(SIGNAL, SIGUSR1, (int)handler);
    by_vdso(item[1], KILL, by_vdso(item[1], GETPID, 0, 0), SIGUSR1);
    by_int(EXIT, caught != 55, 0);
}

__asm__(".globl _start; _start: push %esp; call begin");
