/* Three threads and two child processes. The children go on to run the programs that the arguments
 * name, which are linked for the same addresses. */
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned long collatz(unsigned long n)
{
	return n == 1 ? 0 : 1 + collatz(n % 2 ? 3 * n + 1 : n / 2);
}

static void *work(void *first)
{
	unsigned long steps = 0;

	for (unsigned long n = (unsigned long)first; n < (unsigned long)first + 8; n++) {
		steps += collatz(n);
		sched_yield();
	}
	return (void *)steps;
}

int main(int count, char **arguments)
{
	pthread_t threads[2];
	int status, failed = 0;

	for (int child = 1; child < count; child++) {
		if (fork() == 0) {
			execl(arguments[child], arguments[child], (char *)0);
			_exit(1);
		}
	}
	pthread_create(&threads[0], 0, work, (void *)20);
	pthread_create(&threads[1], 0, work, (void *)50);
	work((void *)5);
	pthread_join(threads[0], 0);
	pthread_join(threads[1], 0);
	while (wait(&status) > 0)
		failed |= status;
	return failed != 0;
}
