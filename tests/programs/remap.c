/* Maps a page over the middle of its own code, and changes its protection again and again. */
#include <sys/mman.h>

extern char middle[];
__asm__(".text; .balign 4096; .fill 4096, 1, 0x90\n"
        ".globl middle; .type middle, @function; middle: .fill 8192, 1, 0x90; .size middle, 8192");

int main(void) {
    if (mmap(middle, 4096, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != middle)
        return 1;
    for (int round = 0; round < 50; round++) {
        mprotect(middle, 4096, PROT_WRITE);
        *(volatile char *)middle = 0xc3;
        mprotect(middle, 4096, PROT_READ | PROT_EXEC);
        ((void (*)(void))middle)();
    }
    return 0;
}
