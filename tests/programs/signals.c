/* Handlers that nest, that interrupt a loop, and that interrupt a call which is then restarted. */
#include <signal.h>
#include <unistd.h>

static int ends[2];
static volatile int alarms, nested;

static void inner(int signal) { nested++; }

static void outer(int signal) { raise(SIGUSR2); }

static void on_alarm(int signal) { alarms += write(ends[1], "x", 1); }

int main(void) {
    char bytes[2];
    signal(SIGUSR1, outer);
    signal(SIGUSR2, inner);
    raise(SIGUSR1);

    signal(SIGALRM, on_alarm);
    if (pipe(ends))
        return 1;
    ualarm(100000, 0);
    if (read(ends[0], bytes, 1) != 1)
        return 2;

    ualarm(20000, 0);
    while (alarms < 2) {}
    return nested != 1;
}
