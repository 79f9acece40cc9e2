/* A program with no library, whose code depends on VARIANT. */
#include <sys/syscall.h>

static void call(long number)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(0) : "rcx", "r11", "memory");
}

void _start(void)
{
	for (volatile int lap = 0; lap < 40; lap++) {
#if VARIANT == 2
		if (lap % 3 == 0)
			continue;
#endif
		call(SYS_sched_yield);
	}
	call(SYS_exit);
}
