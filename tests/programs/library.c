/* NAME and STEP make different libraries of it. */

__attribute__((noinline)) static int NAME(int n) { return n <= 0 ? 1 : STEP; }

int entry(int n) { return NAME(n) + 1; }
