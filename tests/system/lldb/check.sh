# Recorded threads and processes, exported as bundles: LLDB and ptrail must both give each thread
# the instructions that it was seen to run.
source tests/system/lldb/bundles.bash
build_family

# same WHO TRUTH FOUND: compares two folders of addresses.
same() {
    diff -r "$2" "$3" >"$3.diff" || fail "$1 differs from what was observed: $(head "$3.diff")"
}

for run in per-thread 'per-cpu --cpus 2'; do
    read -ra flags <<<"$run"
    name=$WORK/${flags[0]}
    record_bundle "${flags[@]}"
    threads=$(ls "$name.truth")
    (($(wc -w <<<"$threads") == 5)) || fail "expected five threads, and saw: $threads"

    lldb_addresses "$name.bundle" "$name.lldb"
    same LLDB "$name.truth" "$name.lldb"
    ! grep '(error)' "$name.lldb.log" || fail "LLDB reports errors"

    "$PTRAIL" export "$name.bundle" --to lldb -o "$name.again" 2>/dev/null
    for input in ptrail bundle again; do
        mkdir "$name.from-$input"
        for tid in $threads; do
            "$PTRAIL" insns "$name.$input" --tid "$tid" --format addr >"$name.from-$input/$tid" 2>/dev/null
        done
        same "ptrail on the $input" "$name.truth" "$name.from-$input"
        "$PTRAIL" insns "$name.$input" --format json 2>/dev/null |
            sed 's/,"symbol":.*,"symbol_offset":[0-9]*//' | sort >"$name.$input.json"
        cmp "$name.ptrail.json" "$name.$input.json" || fail "reading the $input back changes the flow"
    done
    echo "${flags[0]}: $(cat "$name.truth"/* | wc -l) instructions of 5 threads in 3 processes agree"
done

# A kernel bundle has one file of code for all CPUs. The smallest program stands in for a kernel.
name=$WORK/kernel
"$PTRAIL" record --backend software --cpus 1 --truth "$name.truth" -o "$name.ptrail" -- "$WORK/child2" 2>/dev/null
"$PTRAIL" export "$name.ptrail" --to lldb -o "$name.process" 2>/dev/null
jq '.kernel = (.processes[0].modules[0] | {file, loadAddress}) | del(.processes)' \
    "$name.process/trace.json" >"$name.process/kernel.json"
"$PTRAIL" export "$name.process/kernel.json" --to lldb -o "$name.bundle" 2>/dev/null
jq -e .kernel "$name.bundle/trace.json" >/dev/null || fail "the export is no kernel bundle"
lldb_addresses "$name.bundle" "$name.lldb"
cat "$name.lldb"/* | cmp - "$name.truth" || fail "LLDB differs on the kernel bundle"
"$PTRAIL" insns "$name.bundle" --format addr 2>/dev/null | cmp - "$name.truth" ||
    fail "ptrail differs on the kernel bundle"
echo "kernel: $(wc -l <"$name.truth") instructions agree"

source tests/system/lldb/serve.bash
