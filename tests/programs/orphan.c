/* The first thread ends, and the second goes on without it. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *carry_on(void *first) { _exit(pthread_join((pthread_t)first, 0)); }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, carry_on, (void *)pthread_self());
    return syscall(SYS_exit, 0);
}
