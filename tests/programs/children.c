/* Children must run unharmed, even once a `popf` has confused the kernel about the trap flag. */
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int first, second;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64());
    if (fork() == 0)
        _exit(3);
    wait(&first);
    if (vfork() == 0)
        _exit(4);
    wait(&second);
    return first != 3 << 8 || second != 4 << 8;
}
