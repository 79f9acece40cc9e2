/* Threads that come and go, signals at any instruction, longjmp and fork. With an argument it ends
 * by a crash while the other threads are still running. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, VALUES = 2000, SIGNALS = 50 };

static _Atomic int signals;
static sigjmp_buf rescue;
static void (*volatile nowhere)(void);

static void count_signal(int number) { signals += number != 0; }

static void escape(int number) { siglongjmp(rescue, number); }

static int compare(const void *a, const void *b) { return strcmp(a, b); }

static void *sort(void *forever) {
    char values[VALUES][12];
    do {
        for (unsigned i = 0; i < VALUES; i++) sprintf(values[i], "%u", i * 2654435761u);
        qsort(values, VALUES, sizeof *values, compare);
    } while (forever || signals < SIGNALS);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    signal(SIGALRM, count_signal);
    signal(SIGSEGV, escape);
    if (!sigsetjmp(rescue, 1)) nowhere();
    signal(SIGSEGV, SIG_DFL);

    if (fork() == 0) exit(0);
    wait(NULL);

    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
#ifdef __i386__
    /* qemu-i386 7.2 aborts programs that return from a signal once they have threads, with or
     * without a plugin. So here the signals come first. */
    sort(NULL);
    signal(SIGALRM, SIG_IGN);
#endif
    for (int round = 0; round < 2; round++) {
        int crash = round == 1 && argc > 1;
        for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, sort, crash ? argv : NULL);
        sort(NULL);
        if (crash) nowhere();
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
    return 0;
}
