/* Copies its input, and then exits with the status that it is given. With a second argument it
   ignores SIGINT. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char byte;
    signal(SIGINT, count > 2 ? SIG_IGN : SIG_DFL);
    while (read(0, &byte, 1) == 1 && write(1, &byte, 1) == 1) {}
    return atoi(arguments[1]);
}
