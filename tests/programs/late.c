/* Loads, runs and unloads each library that it is given, and calls into the vDSO. */
#include <dlfcn.h>
#include <time.h>

int main(int count, char **paths) {
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_LAZY);
        int (*entry)(int) = dlsym(library, "entry");
        if (entry(10) <= 0 || dlclose(library))
            return 1;
    }
    return time(0) <= 0;
}
