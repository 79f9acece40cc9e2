# LLDB, connected to `ptrail serve`, must give each thread the instructions that it was seen to run.
# Source it after the family has been recorded per thread and per CPU.

server=
trap '[[ -z $server ]] || kill "$server"' EXIT

# served_addresses INPUT START FOLDER THREADS: traces with the command START, and has `run_lldb` dump
# so many threads.
served_addresses() {
    local note
    rm -f "$WORK/notes" && mkfifo "$WORK/notes"
    "$PTRAIL" serve $1 --listen 0 2>"$WORK/notes" &
    server=$!
    while read -r note && [[ $note != *'listening on'* ]]; do :; done <"$WORK/notes"
    [[ $note == *'listening on'* ]] || fail "the server did not start on $1"
    printf '%s\n' 'settings set plugin.process.gdb-remote.packet-timeout 60' "gdb-remote ${note##* }" \
        "$2" 'thread trace dump instructions -c 1' 'thread trace dump info' >"$3.commands"
    seq -f 'thread trace dump instructions %g -f -a -r' "$4" >>"$3.commands"
    run_lldb "$3"
    kill "$server" && wait "$server" && server=
    ! grep '(error)' "$3.log" || fail "LLDB reports errors"
}

for run in 'per-thread:thread trace start all' 'per-cpu:process trace start --tsc' \
    'per-cpu:process trace start --per-cpu-tracing'; do
    name=$WORK/${run%%:*}
    found=$name.served-${run##* }
    # The first process has three threads. Each child has one.
    served_addresses "$name.ptrail" "${run#*:}" "$found" 3
    for child in $(comm -23 <(ls "$name.truth") <(ls "$found")); do
        served_addresses "$name.ptrail --pid $child" "${run#*:}" "$found.$child" 1
        mv "$found.$child/$child" "$found"
    done
    same "LLDB after '${run#*:}'" "$name.truth" "$found"
    grep -q 'family`' "$found.log" || fail "LLDB has no symbols: $(head -n 30 "$found.log")"
    [[ $run == *all ]] || grep -q 'HW clock tick' "$found.log" || fail "LLDB has no times"
    [[ $run != *tracing ]] || grep -q 'CPU core changed' "$found.log" || fail "LLDB has no CPUs"
    echo "served, ${run/:/, }: $(cat "$found"/* | wc -l) instructions agree"
done

# A crash, recorded as BTS, which LLDB cannot read by itself.
name=$WORK/crash
cc -O1 -g -static -no-pie -nostdlib -fno-stack-protector -o "$name" "$ROOT/tests/system/gdb/doomed.c"
"$PTRAIL" record --backend software --bts --truth-dir "$name.truth" -o "$name.ptrail" -- "$name" \
    2>/dev/null || (($? == 139))
served_addresses "$name.ptrail" 'thread trace start' "$name.served" 1
same "LLDB on a crash" "$name.truth" "$name.served"
grep -q 'stop reason = signal 11' "$name.served.log" || fail "LLDB does not tell of the crash"
grep -q 'crash`collatz .* at doomed.c' "$name.served.log" || fail "LLDB does not show the guilty line"
echo "served, a crash as BTS: $(cat "$name.served"/* | wc -l) instructions agree"
