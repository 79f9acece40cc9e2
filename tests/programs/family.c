/* Three processes and six threads. The parent and the child of its fork each write other code to
   one address, and the child of its vfork runs this program anew. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned char *page;

static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

/* Writes and calls a function of so many NOPs. */
static void generate(int nops) {
    memset(page, 0x90, nops);
    page[nops] = 0xc3;
    ((void (*)(void))page)();
}

static void *work(void *name) {
    prctl(PR_SET_NAME, name);
    for (int n = 4; n < 9; n++) {
        fibonacci(n);
        sched_yield();
    }
    return 0;
}

static int in_child(void) {
    generate(5);
    work("forked");
    return 3;
}

static int after_exec(void) { return fibonacci(7); }

int main(int count, char **arguments) {
    char *names[] = {"red", "green", "blue"};
    pthread_t workers[3];
    int forked, spawned;
    if (count > 1)
        return after_exec();

    page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pid_t first = fork();
    if (first == 0)
        _exit(in_child());
    for (int i = 0; i < 3; i++)
        pthread_create(&workers[i], 0, work, names[i]);
    generate(2);
    pid_t second = vfork();
    if (second == 0) {
        execl("/proc/self/exe", arguments[0], "again", (char *)0);
        _exit(1);
    }
    for (int i = 0; i < 3; i++)
        pthread_join(workers[i], 0);
    waitpid(first, &forked, 0);
    waitpid(second, &spawned, 0);
    generate(2);
    return forked != 3 << 8 || spawned != 13 << 8;
}
