# The QEMU plugin's captures decode to exactly what ran, for user programs and for a Linux boot.

source tests/system/qemu.bash
need qemu-x86_64 qemu-user
need /usr/lib32/libc.a gcc-multilib
plugin=$(qemu_plugin)
observed=$(host_program observed)
sources=$ROOT/tests/system/plugin
cd "$WORK"
ulimit -c 0

# build_known BITS ADDRESS
build_known() {
    gcc "-m$1" -nostdlib -static "-Wl,-N,-Ttext=$2,--build-id=none,--no-warn-rwx-segments" \
        -o "known$1" "$sources/known.S"
}
build_known 64 0x10000000
build_known 32 0x20000000
gcc -O1 -static-pie -o busy "$sources/busy.c"
gcc -O1 -o busy64 "$sources/busy.c"
gcc -O1 -m32 -o busy32 "$sources/busy.c"

# record NAME STATUS QEMU PLUGIN_ARGUMENTS PROGRAM [ARGUMENT]...: the program must end with STATUS.
record() {
    local status=0
    { "$3" -plugin "$plugin,output=$1.ptrail,observed=$1${4:+,$4}" "${@:5}" || status=$?; } &>"$1.log"
    ((status == $2)) || fail "$1 ended with status $status: $(<"$1.log")"
}

# compare NAME [OPTION]...
compare() {
    "$observed" "$1.ptrail" "$1" "${@:2}"
}

for target in 64:qemu-x86_64 32:qemu-i386; do
    bits=${target%:*} qemu=${target#*:}
    record "known-$bits" 139 "$qemu" "" "./known$bits"
    compare "known-$bits" --known "known$bits" --crashed
    record "threads-$bits" 0 "$qemu" "" "./busy$bits"
    compare "threads-$bits" --streams 7 --transfers 50
    record "crash-$bits" 139 "$qemu" "" "./busy$bits" crash
    compare "crash-$bits" --streams 7 --transfers 50 --crashed
done
record exec 0 qemu-x86_64 "" /bin/sh -c 'cd /; exec true'
compare exec

styles=deferred-tips=always,long-tnts=sometimes,ip-forms=any,padding=sometimes,cyc=1,psb-period=256
record styles 139 qemu-x86_64 "$styles,bdm70=always" ./known64
compare styles --known known64
record ring 0 qemu-x86_64 "$styles,ring=65536" ./busy64
compare ring --streams 7 --wrapped
record count 0 qemu-x86_64 skip=12345,count=6789 /bin/true
compare count --instructions 6789

# In known64, `patched` is called three times and runs three instructions each time.
address_of() { nm known64 | sed -n "s/^\(.*\) . $1\$/0x\1/p"; }
patched=$(address_of patched)
record filter 139 qemu-x86_64 "filter=$patched-$((patched + 4))" ./known64
compare filter --instructions 9
record addresses 139 qemu-x86_64 "start-at=$((patched + 1)),stop-at=$((patched + 2))" ./known64
compare addresses --instructions 1

record refused 1 qemu-x86_64 observed-too=on /bin/true
grep -q "there is no argument 'observed-too'" refused.log || fail "a bad argument went unnamed"

# The time takes in QEMU's start, the observed addresses and the writing of the capture.
started=${EPOCHREALTIME/[.,]/}
record rate 0 qemu-x86_64 "" /bin/busybox gzip -k busy
compare rate --microseconds $((${EPOCHREALTIME/[.,]/} - started))

# The firmware runs in real mode, protected mode and SMM. With no disk to boot from, it resets.
need qemu-system-x86_64 qemu-system-x86
timeout 120 qemu-system-x86_64 -accel tcg -machine q35 -nic none -display none -monitor none \
    -no-reboot -boot reboot-timeout=0 -plugin "$plugin,output=firmware.ptrail,observed=firmware"
compare firmware --overflows 1000 --transfers 100

linux_initrd boot "$sources/guest.sh" known64 known32 busy
# Tracing starts after the firmware, while the kernel is being unpacked.
linux_boot boot "$QUICK_BOOT" -d int -D boot.log \
    -plugin "$plugin,output=boot.ptrail,observed=boot,skip=50000000"
grep -q 'The script succeeded' boot.console || fail "the guest failed: see $WORK/boot.console"
# The second CPU is started by an INIT, which QEMU does not announce.
compare boot --streams 2 --overflows 1 --kernel-instructions 100000000 --log boot.log \
    --known known64 --known known32
# They take gigabytes.
rm boot.[01]
