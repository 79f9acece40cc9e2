# The Linux module in Debian's kernel, on two vCPUs with emulated PT.
#
# With PTRAIL_UPDATE=1 it also writes examples/sample/crash.log anew.

source tests/system/qemu.bash
source tests/system/emulated-pt/qemu.bash
source tests/system/kernel/build.bash
here=$ROOT/tests/system/kernel
ptrail=$(host_program ptrail)
plugin=$(emulated_pt_plugin)
build_modules
echo "The modules build with no warning from the compiler or objtool."
linux_image >/dev/null
cd "$WORK"

# boot NAME SCRIPT KERNEL_ARGUMENTS [QEMU_ARGUMENT]...: leaves the console in NAME.log, the memory in
# NAME.ram and, for a crash, what each CPU ran in NAME.truth.CPU.
boot() {
    local truth=,truth=$1.truth
    [[ $2 == crash ]] || truth=
    linux_initrd "$1" "$here/$2.guest" {real,emulated,crasher}.ko
    linux_boot "$1" "loglevel=5 cryptomgr.notests $3" -plugin "$plugin,emulate=on$truth" "${@:4}" \
        -object "memory-backend-file,id=ram,size=256M,share=on,mem-path=$1.ram" -machine memory-backend=ram
    tr -d '\r' <"$1.console" >"$1.log"
}

# holds FILE PATTERN...
holds() {
    local pattern
    for pattern in "${@:2}"; do grep -qE -- "$pattern" "$1" || fail "$WORK/$1 lacks '$pattern'"; done
}

# printed_tail NAME CPU: the report that the module printed.
printed_tail() {
    sed -n 's/^\[[ 0-9.]*\] ptrail: //p' "$1.log" | awk -v cpu="CPU $2:" '/^CPU [0-9]+:$/ { on = $0 == cpu; next } on'
}

# The kinds and addresses in a report, without the names and instructions that only some can know.
skeleton() {
    awk '$1 ~ /^-?[0-9]+$/ {
        sub(/:.*/, "", $3)
        line = $2 " " $3
        for (i = 4; i <= NF; i++) if ($(i - 1) == "->" || $2 == "loop") line = line " " $i
        print line
    }'
}

# is_truth INPUT NAME CPU LEAST: what follows the last gap is the end of what the plugin saw the CPU
# run, and has more than LEAST instructions. A wrap and a capture's limit leave gaps at the start.
is_truth() {
    local lines
    : >decoded
    { "$ptrail" insns "$1" --core "$3" --format json 2>notes || true; } | awk -F'"' '
        $4 == "gap" { close("decoded"); printf "" >"decoded" }
        $4 == "instruction" { print substr($8, 3) >"decoded" }'
    lines=$(wc -l <decoded)
    ((lines > $4)) || fail "only $lines instructions of CPU $3 decode from $1: $(<notes)"
    tail -n "$lines" "$2.truth.$3" | cmp - decoded || fail "CPU $3 in $1 is not the truth"
    echo "  $1: the last $lines instructions of CPU $3 are as observed."
}

# judge NAME TAIL_ARGUMENT...: the printed tail, the serial log, the memory and the truth all agree.
judge() {
    local name=$1 input
    shift
    printed_tail "$name" 1 >"$name.tail"
    "$ptrail" verify "$name.console" >"$name.verify" 2>&1 || fail "$(<"$name.verify")"
    for input in "$name.console" "$name.ram"; do
        "$ptrail" tail "$input" --core 1 -n 64 "$@" >"$input.tail" 2>notes || fail "$(<notes)"
        diff <(skeleton <"$name.tail") <(skeleton <"$input.tail") || fail "the tail of $input differs"
        is_truth "$input" "$name" 1 10000
    done
    is_truth "$name.ram" "$name" 0 1000
    holds <(printed_tail "$name" 0) 'asm_exc_nmi'
    "$ptrail" info "$name.console" >"$name.info" 2>&1
    grep -A1 '^core 1' "$name.info" | grep -q wrapped || fail "the ring did not wrap"
    rm "$name.ram" "$name".truth.0
}

boot stack crash 'crash=stack options=capture_kib=1024' &
stack=$!
boot nmi crash 'crash=nmi log_buf_len=4M options="instructions=1 fold=0 nmi_capture_kib=1024"'
wait "$stack"

echo "A wrecked stack:"
judge stack --fault 0
guilty='the return at 0x[0-9a-f]+ parse_packet\+0x[0-9a-f]+ led there'
holds stack.tail "$guilty" 'loop .* 31 times'
holds stack.console.tail "$guilty"
! grep -v 'ptrail' stack.log | grep -q parse_packet || fail "the kernel's own backtrace was not wrecked"

echo "A crash in NMI context:"
judge nmi --fault 0 --unit instructions --no-fold
holds nmi.log '<NMI>'
holds nmi.tail 'call_hook_in_nmi' 'FAULT +0x0 '
ran=$(skeleton <nmi.tail | awk '$1 != "FAULT" { print substr($2, 3) }' | paste -s)
(($(wc -w <<<"$ran") == 63)) || fail "the printed tail does not have 63 instructions"
handler=$(skeleton <nmi.tail | awk '$1 == "FAULT" { print substr($3, 3) }')
tail -n 100000 nmi.truth.1 | paste -s >nmi.ran
grep -qF "$ran"$'\t'"$handler" nmi.ran || fail "the printed tail is not the truth"

boot filtered crash 'crash=stack filtered=1 nokaslr options="entries=16"' &
filtered=$!
boot requests requests '' -serial file:requests.ptrail
wait "$filtered"

holds requests.log 'ptrail: cannot record CPU 0: the processor has no Intel PT' 'real.ko.*No such device' \
    'ring_kib must be a power of two' 'an address range is reversed'
echo "It refuses to load without PT, and with bad parameters."
holds requests.log '^tail> CPU 1:' '^tail> .* return .*\+0x' "tail': Permission denied" "capture': Operation not permitted"
"$ptrail" verify requests.ptrail >requests.verify 2>&1 || fail "$(<requests.verify)"
holds requests.verify '^ok +core 0' '^ok +core 1'
echo "It dumps on request, to root alone."
holds requests.log "^later> .*$guilty" 'ptrail: .* call .* sysrq_handle_crash\+0x[0-9a-f]+ -> 0x[0-9a-f]+ panic$'
# A stalled emulator can make the scheduler warn, so only warnings with the module on the stack count.
! sed -n '/WARNING/,/end trace/p' requests.log | grep -E '\+0x[0-9a-f]+/0x[0-9a-f]+ \[ptrail\]' ||
    fail "the module caused a warning"
echo "It survives hotplug, keeps an oops that the kernel survives, loads again and reports a panic."

sed -n '/BUG: /,$p' filtered.log | grep -E 'BUG: |RIP: |ptrail1?:|Kernel panic' | awk '!/RIP: / || !seen++' >crash.log
"$ptrail" verify crash.log >filtered.verify 2>&1 || fail "$(<filtered.verify)"
"$ptrail" tail crash.log >filtered.tail 2>notes || fail "$(<notes)"
holds filtered.tail "$guilty"
is_truth crash.log filtered 1 100
[[ -z ${PTRAIL_UPDATE:-} ]] || cp crash.log "$ROOT/examples/sample"
rm ./*.ram ./*.truth.*
