// Each line that ends in a number runs that often.

static int odd(int number) {
    return number & 1; // 10
}

int never(int number) {
    return number > 3 ? 1 : number; // 0
}

int main(void) {
    int sum = 0; // 1
    for (int i = 0; i < 10; i++) { // 11
        if (odd(i)) // 10
            sum += i; // 5
        if (i == 7) // 10
            sum += 100; // 1
    }
    if (sum < 0) // 1
        sum = never(sum); // 0
    return sum - 125; // 1
}

// The C library's own start would take far longer to step through.
void _start(void) {
    __asm__ volatile("syscall" : : "a"(60), "D"(main()));
}
