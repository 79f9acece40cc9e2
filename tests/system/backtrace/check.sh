# On Debian's kernel, with retpolines and return thunks, the call stacks have no thunk and agree with
# the backtrace that the kernel prints at an oops.

source tests/system/qemu.bash
source tests/system/kernel/build.bash
plugin=$(qemu_plugin)
ptrail=$(host_program ptrail)
sources=$ROOT/tests/system/backtrace
build_test_module "$sources/oops.c"
cd "$WORK"
hardened="$QUICK_BOOT spectre_v2=retpoline,generic retbleed=force,unret"

# The names come from a boot without KASLR, so they need the shift, as those of System.map do.
linux_initrd symbols "$sources/symbols.sh"
linux_boot symbols "$hardened nokaslr" -serial file:kallsyms.gz
gunzip kallsyms.gz

marker=0x50000000
gcc -nostdlib -static "-Wl,-Ttext=$marker" -o marker "$sources/marker.S"
linux_initrd oops "$sources/oops.sh" marker oops.ko
linux_boot oops "$hardened" -plugin "$plugin,output=oops.ptrail,levels=kernel,start-at=$marker"
tr -d '\r' <oops.console | sed -n '/ Oops: /,$p' >oops.txt
shift=$(sed -n 's/.*Kernel Offset: \(0x[0-9a-f]*\|disabled\).*/\1/p' oops.txt)
cpu=$(sed -n 's/.* CPU: \([0-9]*\) .*/\1/p' oops.txt)
[[ $shift && $cpu ]] || fail "the guest did not oops: see $WORK/oops.console"

# show COMMAND [FLAG]...
show() {
    "$ptrail" "$1" oops.ptrail --symbols "kallsyms+${shift/disabled/0}" "${@:2}" 2>>ptrail.log
}

show branches >branches.txt
retpolines=$(grep -c ' call .*<__x86_indirect_thunk_[a-z0-9]*+' branches.txt) || fail "no retpoline ran"
returns=$(grep -c '_return_thunk  *return ' branches.txt) || fail "no return thunk ran"
show calls >calls.txt
grep -q 'switch to another stack' calls.txt || fail "the trace has no context switch"
# Any frame that a stack ever had was entered by one of these lines.
! grep -m5 -E '(call|enter|interrupt) 0x[0-9a-f]+ [a-z0-9_]*thunk' calls.txt || fail "a thunk has a frame"
! grep -m5 -E 'GAP|DIVERTED' calls.txt || fail "the call trace lost its way"

# Innermost first: the kernel's return addresses, without its guesses, and ptrail's call sites
# below the page fault.
mapfile -t printed < <(sed -n 's/^\[.*\]  \([^ ?]*+0x[0-9a-f]*\)\/0x.*/\1/p' oops.txt)
show calls --core "$cpu" --stack >stack.txt
sed -n '1,/^. interrupt .* asm_exc_page_fault /d; /^. enter /q; s/^. call .* from 0x[0-9a-f]* //p' stack.txt >sites.txt
mapfile -t traced <sites.txt
((${#printed[@]} >= 6 && ${#traced[@]} == ${#printed[@]})) || fail "$(cat oops.txt stack.txt)"
for index in "${!printed[@]}"; do
    theirs=${printed[index]} ours=${traced[index]}
    length=$((${theirs#*+} - ${ours#*+}))
    [[ ${theirs%+*} == "${ours%+*}" ]] && ((length >= 2 && length <= 7)) ||
        fail "frame $index returns to $theirs by the kernel, but was called at $ours by the trace"
done
echo "${#printed[@]} frames agree. $retpolines retpolines and $returns return thunks left no frame."
