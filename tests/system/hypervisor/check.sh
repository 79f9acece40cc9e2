# examples/hypervisor: what the monitor logs of its guest is what the QEMU plugin saw the guest do.

source tests/system/emulated-pt/qemu.bash
need qemu-system-x86_64 qemu-system-x86
need objdump binutils
plugin=$(emulated_pt_plugin)
cargo build --quiet --locked --target-dir "$TARGET" \
    --manifest-path tests/system/hypervisor/decoder/Cargo.toml
programs=$BARE_METAL/x86_64-unknown-none/release

# build [CARGO_OPTION]...
build() {
    DEFMT_LOG=trace cargo_bare_metal x86_64-unknown-none core \
        build --quiet --locked --release --manifest-path examples/hypervisor/Cargo.toml "$@"
}

# run NAME [QEMU_OPTION]...: leaves the decoded log in $WORK/NAME.
run() {
    timeout 120 qemu-system-x86_64 -accel tcg -cpu max -m 64 -nodefaults -display none -no-reboot \
        -serial "file:$WORK/$1.defmt" -kernel "$programs/monitor" "${@:2}"
    "$TARGET/debug/ptrail-defmt-decoder" "$programs/monitor" "$WORK/$1.defmt" >"$WORK/$1"
}

# refuses MESSAGE [QEMU_OPTION]...
refuses() {
    run refusal "${@:2}"
    [[ $(<"$WORK/refusal") == "ERROR $1"* ]] || fail "expected '$1', not: $(<"$WORK/refusal")"
}

build
refuses 'there is no guest'
truncate -s 1M "$WORK/large"
refuses "the guest's image does not fit" -initrd "$WORK/large"
refuses 'the processor has no SVM' -initrd "$programs/guest" -cpu max,-svm
refuses 'the processor has no Intel PT' -initrd "$programs/guest"
echo "With the real registers, the monitor says what it lacks."

build --features emulated-pt
run log -initrd "$programs/guest" -plugin "$plugin,emulate=on,truth=$WORK/truth"
cd "$WORK"
sed -n 's/^TRACE 0x//p' log >decoded
count=$(wc -l <decoded) total=$(wc -l <truth.0)
((count > 10000 && count < total)) || fail "$count of $total instructions is no wrapped ring"
tail -n "$count" truth.0 | cmp - decoded || fail "the ring's instructions are not those observed"
# The one gap is the ring's overwritten beginning.
grep -qx "ring: instructions $count, gaps 1" log && grep -q 'Overwritten.*offset: 0,' log ||
    fail "$(grep -v ^TRACE log | head)"
echo "The ring holds the last $count of $total instructions, as observed."

# The guest's listing tells which of the observed steps were taken branches.
objdump -D -b binary -m i386:x86-64 --adjust-vma=0xffffffff80004000 --no-show-raw-insn \
    "$programs/guest" | sed -n 's/^\([0-9a-f]*\):\t/\1 /p' >listing
fault=$(sed -n 's/^guest: exception 6 at 0x//p' log)
grep -q "^$fault ud2" listing || fail "the guest did not end at a ud2: $(head -n 1 log)"
tail -n 1 log | grep -q "FAULT *0x$fault (not completed)" || fail "the report does not end at the fault"
awk 'NR == FNR { after[last] = $1; last = $1; next }
    FNR > 1 && after[from] "" != $1 "" { print "0x" from, "->", "0x" $1 } { from = $1 }' \
    listing <(cat truth.0; echo "$fault") | tail -n 63 >branches
sed '1,/^tail: /d; $d; s/^[^x]*0x/0x/' log | diff branches - || fail "the report is not as observed"
echo "The report has the last 63 branches and the fault, as observed."
