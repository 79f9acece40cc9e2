# The emulated registers, the collect layer and the dump input, together in a small real guest.

need qemu-system-x86_64 qemu-system-x86
source tests/system/emulated-pt/qemu.bash
plugin=$(emulated_pt_plugin)
ptrail=$(host_program ptrail)
RUSTFLAGS=-Crelocation-model=static cargo_bare_metal x86_64-unknown-none core \
    rustc --quiet --locked --release --manifest-path tests/system/emulated-pt/guest/Cargo.toml \
    -- -Clink-arg=--image-base=0x100000
guest=$BARE_METAL/x86_64-unknown-none/release/ptrail-emulated-pt-guest
cd "$WORK"

# boot SCENE: runs the guest until it has finished, and leaves its memory in SCENE.elf and SCENE.ram.
boot() {
    {
        for _ in {1..600}; do [[ -s $1.done || -s $1.log ]] || sleep 0.1; done
        printf '%s\n' "dump-guest-memory $1.elf" "pmemsave 0 0x2000000 $1.ram" quit
    } | qemu-system-x86_64 -accel tcg -cpu max -m 32 -nodefaults -display none -monitor stdio \
        -kernel "$guest" -debugcon "file:$1.done" -plugin "$plugin,emulate=on,truth=$1.truth" \
        -device "loader,addr=0x500000,data=$(printf %d "'$1"),data-len=1" >/dev/null 2>"$1.log"
}

# compare SCENE MOST: the decoded trace must be the truth's tail, but for MOST instructions at its end.
compare() {
    local lines total last
    boot "$1" || fail "$1: $(<"$1.log")"
    [[ $(<"$1.done") == . ]] || fail "$1: the guest did not finish"
    "$ptrail" insns "$1.elf" --format addr >"$1.decoded" 2>"$1.notes" || fail "$(<"$1.notes")"
    "$ptrail" insns "$1.ram" --format addr 2>/dev/null | cmp - "$1.decoded"
    lines=$(wc -l <"$1.decoded") total=$(wc -l <"$1.truth.0")
    ((lines > 1000 && lines < total)) || fail "$1: $lines of $total instructions is no wrapped ring"
    # With spaces for line ends, grep can look for one file in the other.
    last=$(tail -n $((lines + $2)) "$1.truth.0" | tr '\n' ' ')
    grep -qFf <(tr '\n' ' ' <"$1.decoded") <<<"$last" || fail "$1: the trace is not the truth"
    echo "$3: the last $lines of $total instructions are as observed."
}

compare p 0 "Start, pause, resume and stop"
compare f 0 "An address filter"
(($(sort -u f.decoded | wc -l) < 5)) || fail "the filter let too much through"
compare r 20 "A triple fault and a reset"
compare u 20000 "A CPU that never stopped"
grep -q unflushed u.notes || fail "the CPU that never stopped is not named"
compare s 0 "An SVM guest"
"$ptrail" branches s.elf --format addr 2>/dev/null | grep -q ' dead0000$' ||
    fail "the guest's wild call is not in its trace"

boot g && fail "a write while TraceEn was set did not fault"
grep -q '#GP.*TraceEn is set' g.log || fail "$(<g.log)"
