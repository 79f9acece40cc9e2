/* A program with no library. It makes calls of every kind, and the last is through a null pointer. */
#include <sys/syscall.h>

#define FUNCTION __attribute__((noipa))

FUNCTION static long halve(long n)
{
	return n / 2;
}

FUNCTION static long triple(long n)
{
	return 3 * n + 1;
}

FUNCTION static void yield(void)
{
	long number = SYS_sched_yield;

	__asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
}

static long (*volatile rules[2])(long) = { halve, triple };

FUNCTION static void collatz(long n)
{
	while (n != 1)
		n = rules[n % 2](n);
}

FUNCTION static void spoil(void)
{
	rules[1] = 0;
}

void _start(void)
{
	for (long n = 1; n < 64; n++) {
		collatz(n);
		yield();
	}
	spoil();
	collatz(40);
}
