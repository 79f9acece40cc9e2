/* Threads that contend for a lock, and one that is still asleep when the process exits. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t woken;
static volatile int sum;

static void *add(void *unused) {
    for (int i = 0; i < 40; i++) {
        pthread_mutex_lock(&lock);
        sum += i;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *doze(void *unused) {
    for (;;)
        pause();
}

static void wake(int signal) { sem_post(&woken); }

__attribute__((noinline)) int after_the_join(void) { return sum != 3 * 780; }

int main(void) {
    pthread_t adders[3], dozer;
    sem_init(&woken, 0, 0);
    signal(SIGRTMIN, wake);
    for (int i = 0; i < 3; i++)
        pthread_create(&adders[i], 0, add, 0);
    pthread_create(&dozer, 0, doze, 0);
    pthread_kill(dozer, SIGRTMIN);
    sem_wait(&woken);
    for (int i = 0; i < 3; i++)
        pthread_join(adders[i], 0);
    return after_the_join();
}
