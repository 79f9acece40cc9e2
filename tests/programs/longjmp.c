/* Calls that never return, so that later returns do not match them. */
#include <setjmp.h>

static jmp_buf back;
static volatile int returns;

__attribute__((noinline)) static void descend(int depth) {
    if (depth == 0)
        longjmp(back, 1);
    if (depth > 0)
        descend(depth - 1);
    returns++;
}

__attribute__((noinline)) static int attempt(int depth) {
    if (setjmp(back))
        return 1;
    descend(depth);
    return 0;
}

int main(void) { return attempt(3) + attempt(-1) + attempt(80) + attempt(0) != 3; }
