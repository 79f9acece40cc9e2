# A C program uses the freestanding library, and the host tool reads the capture that it writes.

source tests/system/c-library/build.bash
ptrail=$(host_program ptrail)
build_c_library

cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only core/ffi/include/ptrail.h
c++ -pedantic -Wall -Wextra -Werror -fsyntax-only -x c++ core/ffi/include/ptrail.h

for program in calls bts; do
    c_program $program
    "$WORK/$program" >"$WORK/$program.log"
    "$ptrail" verify "$WORK/$program.log"
    "$ptrail" insns "$WORK/$program.log" --format addr | cmp - <(cat examples/sample/observed.txt{,})
done
