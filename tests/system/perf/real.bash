# Files that Linux perf itself wrote. check.sh sources this, in its folder and with its helpers.

# perf's debug log has each packet, and after a TSC or MTC the time that it took from it. An MTC
# between a TSC and its TMA leaves the time as it was.
their_times() {
    awk '/^queue [0-9]+ decoding cpu/ { cpu = $5 }
         /^  [0-9a-f]+: .* (TSC|MTC) 0x/ {
             packet[++count] = cpu " " substr($1, 1, 8) " " tolower($(NF - 1)); time[count] = now[cpu] }
         /^Setting timestamp to/ { time[count] = now[cpu] = $4 }
         END { for (i = 1; i <= count; i++) print packet[i], time[i] }' intel_pt.log |
        while read -r cpu offset kind time; do echo "$cpu $((16#$offset)) $kind $((time))"; done |
        sort -s -n -k1,1
}

our_times() {
    quietly "$ptrail" packets "$1" --timestamps --format json |
        jq -r 'select(.time) | "\(.core) \(.offset) \(.kind) \(.time)"'
}

# same_times FILE COUNT: the log is that of FILE, which has COUNT such packets.
same_times() {
    their_times >theirs.txt
    our_times "$1" >ours.txt
    same theirs.txt ours.txt "the timestamps of $1"
    (($(wc -l <ours.txt) == $2)) || fail "$1 has not $2 timestamps"
}

if [[ -z ${PTRAIL_CORPUS:-} ]]; then
    echo "The files of real perf are skipped: PTRAIL_CORPUS is not set."
    return
fi
need jq jq
real=$(cd "$ROOT" && realpath "$PTRAIL_CORPUS/perf")
plain=$real/perf.data.intel_pt-4.14
piped=$real/perf.data.piped.intel_pt-4.14

quietly perf script -i "$plain" --itrace=de >/dev/null
same_times "$plain" 2826
# perf reads this form only from a true pipe.
cat "$piped" | quietly perf script -i - --itrace=de >/dev/null
same_times "$piped" 3071

# What today's perf makes of the old file, as a file and as a pipe. On the way it caches this
# machine's kernel symbols under the old kernel's build id.
quietly "$ptrail" packets "$plain" --buildid-dir . >before.txt
quietly perf inject -i "$plain" -o injected.data
quietly perf inject -i "$plain" -o - >injected.pipe
for form in injected.data injected.pipe; do
    quietly "$ptrail" packets - --buildid-dir . <$form >after.txt
    same before.txt after.txt "the packets of $form"
done

# A software event needs no PT hardware. With the real trace put after them, the records of such a
# pipe, compressed or not, must give the processes that perf finds in them.
workload=(sh -c 'for _ in 1 2 3 4 5 6 7 8 9; do ls; cat /dev/null; done >/dev/null')
for flag in --no-buildid-cache -z; do
    quietly perf record $flag --sample-identifier -e cpu-clock -o - -- "${workload[@]}" >software.pipe
    cat software.pipe | quietly perf script -i - --show-task-events |
        sed -nE 's/.*PERF_RECORD_COMM exec: (.*):(.*)/\2 \1/p' | sort >theirs.txt
    cat software.pipe <(tail -c +17 "$piped") | quietly "$ptrail" info - >info.txt
    sed -nE 's/^task +//p' info.txt | sort >ours.txt
    same theirs.txt ours.txt "the processes of perf record $flag"
done
grep -q '^format.*compressed' info.txt || fail "perf record -z did not compress"

# Any damage would be named after the cause.
quietly perf record -z --no-buildid-cache -e cpu-clock -o software.data -- "${workload[@]}"
"$ptrail" info software.data 2>notes.txt && fail "a file with no trace was accepted"
grep -q 'has no Intel PT or BTS; record with .*intel_bts//$' notes.txt || fail "$(<notes.txt)"
