/* Has twenty children alive at once. */
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int ends[2];
    char byte;
    if (pipe(ends))
        return 1;
    for (int i = 0; i < 20; i++)
        if (!fork())
            _exit(close(ends[1]) || read(ends[0], &byte, 1));
    close(ends[1]);
    while (wait(0) > 0) {}
    return 0;
}
