/* A thread other than the first replaces the process with the program that it is given. */
#include <pthread.h>
#include <unistd.h>

static void *replace(void *arguments) {
    execv(*(char **)arguments, arguments);
    _exit(1);
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, 0, replace, arguments + 1);
    return pthread_join(thread, 0) + 2;
}
