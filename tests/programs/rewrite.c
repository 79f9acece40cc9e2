/* Code that is rewritten with no system call in between, and then run by another thread too. */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

static unsigned char *code;

static void *run(void *unused) { return ((void *(*)(void))code)(); }

int main(void) {
    code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < 12; round++) {
        /* Some nops, then: xor eax, eax; ret */
        int nops = round * 5 % 7;
        memset(code, 0x90, nops);
        memcpy(code + nops, "\x31\xc0\xc3", 3);
        pthread_t thread;
        if (round % 4 == 3 && (pthread_create(&thread, 0, run, 0) || pthread_join(thread, 0)))
            return 1;
        run(0);
    }
    /* An instruction that turns the next one from a ret into a nop: mov byte [rip], 0x90 */
    memcpy(code, "\xc3\xc3\xc3\xc3\xc3\xc3\xc3\xc3\xc3", 9);
    ((void (*)(void))(code + 7))();
    memcpy(code, "\xc6\x05\0\0\0\0\x90", 7);
    run(0);
    return 0;
}
