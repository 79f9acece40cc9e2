/* Starts and ends threads and processes, takes signals and copies memory until its input ends. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int done, raised, handled;

static void handle(int signal) { handled++; }

static void *copy(void *unused) {
    char from[4096] = {1}, to[4096], *source = from, *target = to;
    unsigned long count = sizeof to;
    __asm__ volatile("rep movsb" : "+S"(source), "+D"(target), "+c"(count) : : "memory");
    raised++;
    raise(SIGUSR1);
    return unused;
}

static void *churn(void *unused) {
    while (!done) {
        pthread_t thread;
        int status;
        pthread_create(&thread, 0, copy, 0);
        pthread_join(thread, 0);
        pid_t child = vfork();
        if (child == 0)
            _exit(0);
        if (waitpid(child, &status, 0) != child || status != 0)
            _exit(2);
        usleep(100);
    }
    return unused;
}

int main(void) {
    pthread_t threads[2];
    char byte = 'x';
    signal(SIGUSR1, handle);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], 0, churn, 0);
    while (write(1, &byte, 1) == 1 && read(0, &byte, 1) == 1) {
    }
    done = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], 0);
    return raised != handled;
}
