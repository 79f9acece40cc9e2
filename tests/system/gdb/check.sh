# gdb, connected to `ptrail serve`, must show the history that was observed and walk back through it
# from a crash: as PT with Intel's libipt and with ours, and as BTS.

need gdb gdb
ptrail=$(host_program ptrail)
cargo build --quiet --target-dir "$TARGET" -p ptrail-libipt
cd "$WORK"
mkdir ours
cp "$TARGET/debug/libipt.so" ours/libipt.so.2
intel=$(realpath "$(ldd "$(command -v gdb)" | awk '/libipt/ { print $3 }')")
cc -O1 -g -static -no-pie -nostdlib -fno-stack-protector -o doomed "$ROOT/tests/system/gdb/doomed.c"
cc -O1 -g -pie -o deaths "$ROOT/tests/programs/deaths.c"
cc -O1 -static-pie -pthread -o family "$ROOT/tests/system/lldb/family.c"

# record NAME STATUS [FLAG]... -- PROGRAM...: makes NAME.ptrail and NAME.truth.
record() {
    local status=0
    timeout 120 "$ptrail" record --backend software -o "$1.ptrail" --truth "$1.truth" "${@:3}" \
        2>"$1.record" || status=$?
    ((status == $2)) || fail "recording $1 ended with status $status: $(<"$1.record")"
}

# debug DECODER INPUT COMMAND...: runs gdb, where DECODER is intel, ours or bts. It sets `log`.
debug() {
    local library=$intel format=pt command commands=()
    [[ $1 != ours ]] || library=$(realpath ours/libipt.so.2)
    [[ $1 != bts ]] || format=bts
    log=$(basename "${2%% *}").$1.log
    for command in "target remote | '$ptrail' serve $2" "record btrace $format" "${@:3}"; do
        commands+=(-ex "$command")
    done
    LD_LIBRARY_PATH=${library%/*} timeout 120 gdb -nx -batch -ex 'set remotetimeout 60' \
        -ex 'set record instruction-history-size unlimited' \
        -ex 'set record function-call-history-size unlimited' "${commands[@]}" \
        -ex 'shell grep libipt /proc/$PPID/maps' >"$log" 2>&1 || fail "gdb failed: $(tail "$log")"
    [[ $(awk '/^[0-9a-f]+-.*libipt/ { print $6 }' "$log" | sort -u) == "$library" ]] ||
        fail "gdb did not load $library alone"
    ! grep -E 'while parsing|Ignoring packet|internal-error' "$log" || fail "gdb complains in $log"
}

# same WHAT: compares standard input with the file that follows.
same() {
    diff - "$2" >"$log.diff" || fail "$1 in $log is not what was observed: $(head "$log.diff")"
}

addresses() { sed -nE 's/^[0-9]+\t +0x0*([0-9a-f]+)[ :].*/\1/p' "$log"; }
functions() { sed -nE 's/^[0-9]+\t(\w+)$/\1/p' "$log"; }
stops() { sed -n 's/^at //p' "$log"; }
shows() { grep -qE "$1" "$log" || fail "$log does not show $1: $(tail -n 30 "$log")"; }
WHERE='printf "at %lx\n", $pc'

record pt 139 -- ./doomed
record bts 139 --bts -- ./doomed
cmp pt.truth bts.truth
addr2line -f -e doomed <pt.truth | sed -n 'p;n' | uniq >functions.truth
# The fault, then 40 instructions back.
{ echo 0 && tail -n 40 pt.truth | tac; } >steps.truth
steps=("$WHERE")
for _ in {1..40}; do steps+=(reverse-stepi "$WHERE"); done
# The numbers of the last two instructions that entered `triple`.
triple=$(nm doomed | sed -nE 's/^0*([0-9a-f]+) t triple$/\1/p')
grep -nx "$triple" pt.truth | tail -n 2 | cut -d: -f1 | tac >hits.truth

for run in 'intel pt' 'ours pt' 'bts bts' 'intel bts' 'bts pt'; do
    read -r decoder input <<<"$run"
    debug "$decoder" "$input.ptrail" 'record instruction-history 1' 'record function-call-history 1' \
        "${steps[@]}" 'break *triple' reverse-continue backtrace 'info record' \
        reverse-continue 'info record' delete continue
    addresses | same 'the history' pt.truth
    functions | same 'the list of calls' functions.truth
    stops | same 'stepping back' steps.truth
    sed -nE 's/^Replay in progress.*At instruction ([0-9]+)\.$/\1/p' "$log" | same 'a stop' hits.truth
    shows '^Breakpoint 1, .*triple .* at .*doomed.c'
    shows '^#1 .* collatz .*doomed.c'
    shows '^#2 .* _start .*doomed.c'
    shows '\(0 gaps\)'
    echo "$input input, decoder $decoder: $(wc -l <pt.truth) instructions agree"
done

record smash 139 -- ./deaths smash
record threads 0 --cpus 2 --truth-dir threads -- ./family
record lossy 139 --overflow 300/25 -- ./doomed
read -r first size _ < <(nm -S doomed | grep ' halve$')
record filtered 139 --filter "0x$first-$((0x$first + 0x$size - 1))" -- ./doomed
# A log whose symbols are in no file.
cp "$ROOT/examples/sample/crash.log" kernel
for decoder in intel ours bts; do
    debug $decoder smash.ptrail 'record instruction-history 1' reverse-stepi backtrace \
        'break *setrlimit' reverse-continue
    addresses | same 'the history' smash.truth
    shows '^#0 .* smashes_stack .*deaths.c'
    shows '^Breakpoint 1.*setrlimit(64)? \('

    debug $decoder threads.ptrail 'thread apply all -ascending record instruction-history 1'
    order=$(sed -nE 's/^Thread [0-9]+ \(Thread ([0-9]+).*/threads\/\1/p' "$log")
    [[ $(sort <<<"$order") == $(ls threads/*) ]] || fail "$log has other threads: $order"
    addresses | same "each thread's history" <(cat $order)

    debug $decoder lossy.ptrail 'record instruction-history 1'
    addresses | same 'the history' lossy.truth
    shows '\[(overflow|decode error.*overflow)\]'

    debug $decoder filtered.ptrail 'record instruction-history 1'
    addresses | same 'the history' filtered.truth

    debug $decoder kernel reverse-stepi 'x/i $pc'
    shows '^=> .*<.+>:.*ret'
    echo "decoder $decoder: a smashed stack, threads on two CPUs, overflows, a filter and a kernel's log agree"
done
