/* Dies in the way that its argument names: null, smash or recurse. */
#include <stdint.h>
#include <sys/resource.h>

#define FUNCTION __attribute__((noinline))

static void (*volatile callback)(void);
static volatile int words = 64;

static inline __attribute__((always_inline)) void notify(void) {
    callback(); /* the null call */
}

FUNCTION int calls_null(void) {
    notify(); /* the inlined call */
    return 1;
}

/* The address is canonical, so the return succeeds and leaves no sign of where it came from. */
FUNCTION int smashes_stack(void) {
    volatile uintptr_t buffer[2];
    volatile uintptr_t *volatile next = buffer;
    for (int left = words; left > 0; left--)
        *next++ = 0x41414141;
    return 1;
}

FUNCTION int recurses(int depth) {
    volatile char frame[512];
    frame[0] = depth;
    return words ? recurses(depth + 1) + frame[0] : 0;
}

int main(int count, char **arguments) {
    volatile char room[1024];
    struct rlimit stack = {256 << 10, 256 << 10}, core = {0, 0};
    setrlimit(RLIMIT_STACK, &stack);
    setrlimit(RLIMIT_CORE, &core);
    room[0] = arguments[count - 1][0];
    return 1 + (room[0] == 'n' ? calls_null() : room[0] == 's' ? smashes_stack() : recurses(0));
}
