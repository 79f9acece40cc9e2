# examples/uefi: after a triple fault has reset QEMU, the firmware prints what the plugin saw run.

source tests/system/emulated-pt/qemu.bash
firmware=/usr/share/OVMF/OVMF_CODE.fd
need qemu-system-x86_64 qemu-system-x86
need $firmware ovmf
need objdump binutils
plugin=$(emulated_pt_plugin)
programs=$BARE_METAL/x86_64-unknown-uefi/release
cargo_bare_metal x86_64-unknown-uefi core,alloc build --quiet --locked --release \
    --manifest-path examples/uefi/Cargo.toml --features emulated-pt

# At each boot OVMF runs the program given as its kernel, and then the disk's loader.
cd "$WORK"
install -D "$programs/crash.efi" disk/EFI/BOOT/BOOTX64.EFI
timeout 120 qemu-system-x86_64 -accel tcg -cpu max -m 256 -nodefaults -display none \
    -drive if=pflash,format=raw,readonly=on,file=$firmware -serial file:serial \
    -kernel "$programs/report.efi" -drive if=virtio,format=raw,readonly=on,file=fat:disk \
    -plugin "$plugin,emulate=on,truth=truth" || fail "QEMU did not power off. See $WORK/serial."

tr -d '\r' <serial >console
boots=$(grep -o 'ptrail: [0-9]* found\|crash: recording\|CPU 0, session 0, Running' console | paste -sd/)
[[ $boots == 'ptrail: 0 found/crash: recording/CPU 0, session 0, Running/ptrail: 1 found' ]] ||
    fail "the two boots went otherwise: $boots"

# A line of the report is a time, a verb, an address with a colon, and the instruction.
sed '1,/^tail: 200 entries/d; /^ptrail: /,$d' console >report
awk '{ print substr($3, 3, length($3) - 3), $4 }' report >instructions
proven=$(grep -vc '(inferred)$' report)
((proven > 190)) || fail "the report proves only $proven instructions"
head -n "$proven" instructions | cut -d' ' -f1 | diff - <(tail -n "$proven" truth.0) ||
    fail "the report is not as observed"
sed "1,${proven}d" report | paste -sd' ' | grep -qx '[^()]* ud2 (inferred)' || fail "the report must end at the ud2"

objdump -d -M intel --no-show-raw-insn "$programs/crash.efi" |
    awk '{ sub(/:$/, "", $1); sub(/^movabs$/, "mov", $2); print $1, $2 }' >listing
! grep -vxFf listing instructions || fail "objdump has other instructions at these addresses"
echo "After the reset, the report has the last $proven of $(wc -l <truth.0) instructions, as observed."
grep '^ptrail: 1 found' console
