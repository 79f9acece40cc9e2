# After a smashed return address gdb's backtrace names no function, and ptrail names the guilty one.

need gdb gdb
ptrail=$(host_program ptrail)
cd "$WORK"
gcc -O1 -g -static -fno-stack-protector -o deaths "$ROOT/tests/programs/deaths.c"

# backtrace DEATH
backtrace() {
    gdb -nx -batch -ex run -ex backtrace --args ./deaths "$1" >"gdb-$1.log" 2>&1
    grep -q SIGSEGV "gdb-$1.log" || fail "gdb saw no crash: $(<"gdb-$1.log")"
    grep '^#' "gdb-$1.log"
}

# gdb has what it needs, as an intact stack shows.
intact=$(backtrace null)
[[ $intact == *calls_null* ]] || fail "gdb cannot even unwind a null call: $intact"
smashed=$(backtrace smash)
! grep -vF ' in ?? ()' <<<"$smashed" || fail "gdb names a function after all"
echo "gdb: $(wc -l <<<"$smashed") frames, all like $(head -1 <<<"$smashed")"

status=0
"$ptrail" record --backend software -o smash.ptrail -- ./deaths smash 2>record.log || status=$?
((status == 139)) || fail "the recording ended with status $status: $(<record.log)"
"$ptrail" tail smash.ptrail >tail.txt 2>tail.log
sed -n '1,24s/^last in smashes_stack+/ptrail: &/p' tail.txt | grep . ||
    fail "the first screen does not name the function: $(<tail.txt)"
