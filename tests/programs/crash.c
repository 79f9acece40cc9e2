/* The second thread calls through a null pointer. */
#include <pthread.h>

static void (*volatile callback)(void);

void *guilty(void *unused) {
    callback();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, guilty, 0);
    return pthread_join(thread, 0);
}
