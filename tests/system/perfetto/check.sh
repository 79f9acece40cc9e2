# A Perfetto file parses with Perfetto's published schema, and holds the calls that were made.

version=0.60.0
python=$CACHE/perfetto-$version/bin/python
if ! "$python" -c 'import perfetto, google.protobuf' 2>/dev/null; then
    need python3 python3-venv
    python3 -m venv "$CACHE/perfetto-$version" || fail "Debian has venv in the package python3-venv."
    "$python" -m pip install --quiet "perfetto==$version" protobuf
fi
ptrail=$(host_program ptrail)
cd "$WORK"

# slices NAME ARGUMENT...: exports a trace, and lists its slices in NAME.txt.
slices() {
    "$ptrail" export "${@:2}" --to perfetto -o "$1.pftrace" 2>"$1.log" || fail "$(<"$1.log")"
    "$python" "$ROOT/tests/system/perfetto/slices.py" "$1.pftrace" >"$1.txt"
}

# The sample has no time, so its outermost slice lasts a nanosecond for each instruction.
sample=$ROOT/examples/sample
slices sample "$sample/sample.pt" --elf "$sample/sample.elf"
cut -f2 sample.txt | diff - <(printf '%s\n' _start/evaluate/{apply/add,apply,apply/multiply,apply} \
    _start/evaluate '_start/[untraced]' _start)
[[ $(tail -1 sample.txt | cut -f3) == $(wc -l <"$sample/observed.txt") ]] ||
    fail "the sample's length is wrong: $(<sample.txt)"

gcc -static -pthread -o crash "$ROOT/tests/programs/crash.c"
"$ptrail" record --backend software -o crash.ptrail -- ./crash 2>record.log || (($? == 139))
slices crash crash.ptrail
slices fast crash.ptrail --tsc-mhz 2000
(($(cut -f1 crash.txt | sort -u | wc -l) == 2)) || fail "each of the two threads needs a track"
grep -q '/guilty/0x0	' crash.txt || fail "the null call has no slice"
longest() { cut -f3 "$1" | sort -n | tail -1; }
(($(longest fast.txt) > 0 && ($(longest crash.txt) - 2 * $(longest fast.txt)) ** 2 <= 1)) ||
    fail "at 2000 MHz a tick is not half a nanosecond"
