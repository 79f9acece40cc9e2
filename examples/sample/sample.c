/*
 * A calculator for reverse Polish notation, small enough that its whole trace can be read.
 * It exits with the value of (2 + 5) * 6.
 *
 *     gcc -O1 -fno-inline -fno-pie -fcf-protection=none -fno-asynchronous-unwind-tables \
 *         -static -nostdlib -Wl,-z,noseparate-code,--build-id=none -o sample.elf sample.c
 */

static long add(long a, long b) { return a + b; }

static long multiply(long a, long b) { return a * b; }

static long apply(long (*operation)(long, long), const long *operands)
{
    return operation(operands[0], operands[1]);
}

static long evaluate(const char *text)
{
    long stack[8], *top = stack;

    for (; *text; text++) {
        if (*text >= '0') {
            *top++ = *text - '0';
        } else {
            top--;
            top[-1] = apply(*text == '+' ? add : multiply, top - 1);
        }
    }
    return top[-1];
}

void _start(void)
{
    enum { SYS_exit = 60 };

    __asm__ volatile("syscall" : : "a"(SYS_exit), "D"(evaluate("25+6*")));
    __builtin_unreachable();
}
