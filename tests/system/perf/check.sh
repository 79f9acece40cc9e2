# Linux perf reads what `export --to perf` writes, `ptrail script` prints the same lines as it does,
# and both agree with what was seen to run.

need perf linux-perf
ptrail=$(host_program ptrail)
here=$ROOT/tests/system/perf
cd "$WORK"
# Neither tool may find a cache of builds, or a configuration, that is this user's.
export HOME=$WORK

# quietly COMMAND...: shows its notes only if it fails.
quietly() { timeout 60 "$@" 2>notes.txt || fail "$* failed: $(<notes.txt)"; }

# theirs EXPORT FLAG... and ours EXPORT FLAG...: each tool's lines.
theirs() { quietly perf script --no-inline -i "$1" --symfs "$1/symfs" "${@:2}"; }
ours() { quietly "$ptrail" script "$1" --symfs "$1/symfs" "${@:2}"; }

# same FILE FILE WHAT: they are equal, and not empty.
same() {
    [[ -s $1 ]] || fail "$3: no output"
    cmp -s "$1" "$2" || fail "$3 differ: $(diff "$1" "$2" | head -20)"
}

# agree EXPORT FLAG...: both tools print the same bytes.
agree() {
    theirs "$@" >theirs.txt
    ours "$@" >ours.txt
    same theirs.txt ours.txt "perf and ptrail on $*"
}

# interleave EXPORT FLAG...: the same for each thread, whose id is in the second column. Which of two
# threads comes first at one tick is left open.
interleave() {
    local tool
    for tool in theirs ours; do
        $tool "$@" | awk '!/^\t/ && NF { tid = $2 } { print tid, $0 }' | sort -s -k1,1 >$tool.txt
    done
    same theirs.txt ours.txt "perf and ptrail on $*"
}

# is_truth RUN: the lines `TID IP` on standard input are what each thread of RUN was seen to run.
is_truth() {
    rm -rf decoded && mkdir decoded
    awk '{ print $2 >("decoded/" $1) }'
    diff -rq decoded "$1.truth" >&2 || fail "$1 does not decode to what was observed"
}

# reads_back RUN EXPORT FLAG...: the export gives the lines that the capture does.
reads_back() {
    quietly "$ptrail" script "$1.ptrail" "${@:3}" >before.txt
    ours "${@:2}" >after.txt
    same before.txt after.txt "$1 and $2, with ${*:3},"
}

# pieces EXPORT: how many pieces of trace it has.
pieces() { quietly perf report -D -i "$1" | grep -c 'PERF_RECORD_AUXTRACE '; }

# record RUN FLAG...: records three processes with six threads, and exports them whole and in snapshots.
record() {
    quietly env -i "$ptrail" record --backend software --children --truth-dir "$1.truth" \
        -o "$1.ptrail" "${@:2}" -- ./family
    quietly "$ptrail" export "$1.ptrail" --to perf -o "$1"
    # Without the program at hand, its file has to be made from the code that ran.
    mv family hidden
    quietly "$ptrail" export "$1.ptrail" --to perf --snapshots 360 -o "$1.snapshots"
    mv hidden family
    cmp "$1/symfs/$WORK/family" family
    (($(pieces "$1.snapshots") > $(pieces "$1"))) || fail "$1 was not cut into snapshots"
}

gcc -static -pthread -o family "$ROOT/tests/programs/family.c"
record threads --psb-period 256
record cpus --psb-period 256 --cpus 2
record bts --bts

for run in threads cpus; do
    for export in $run $run.snapshots; do
        interleave $export --itrace=i1ibe -F +pid,+flags,+addr --ns
        interleave $export --itrace=i7ig --ns
        agree $export --itrace=i1ib -F time --ns
        theirs $export --itrace=i1i -F tid,ip | is_truth $run
        reads_back $run $export --itrace=i1ibe -F comm,pid,tid,time,event,flags,ip,addr --ns
    done
    interleave $run
    interleave $run --itrace=i100il8 -F +brstack
    interleave $run --itrace=i50irg3
    for period in 300t 200ns 2us 0ms; do interleave $run --itrace=i$period; done
done

# The calls that the source makes: `work` calls `fibonacci(8)`, which goes eight deep.
chains=$(theirs threads --itrace=i1ig -F comm,ip,sym |
    awk -v RS= '$1 == "green" { chain = ""; for (i = 3; i <= NF; i += 2) chain = chain " " $i; print chain }' |
    sort -u | grep fibonacci)
grep -qE '^( fibonacci){8} work start_thread ' <<<"$chains" || fail "a call chain is missing: $chains"
! grep -qvE '^( fibonacci){1,8} work start_thread ' <<<"$chains" || fail "a call chain is wrong: $chains"

# perf makes only branches of BTS, and drops the last record of each snapshot but the newest.
agree bts
agree bts --itrace=be -F +flags,+addr,+insn
agree bts --itrace=bs10
for export in bts bts.snapshots; do
    ours $export --itrace=i1i -F tid,ip | is_truth bts
    reads_back bts $export --itrace=i1ibe -F comm,pid,tid,event,flags,ip,addr
done
theirs bts.snapshots --itrace=b >theirs.txt
ours bts.snapshots --itrace=b >ours.txt
diff --minimal theirs.txt ours.txt >dropped.txt || true
! grep -q '^<' dropped.txt || fail "perf has BTS records that ptrail lacks"
(($(grep -c '^>' dropped.txt) == $(pieces bts.snapshots) - $(pieces bts))) ||
    fail "perf drops other BTS records than expected"

# The kernel, transactions, PTWRITE, power events and an overflow.
gcc -nostdlib -static -Wl,--build-id=none,--section-start=.user=0x401000 \
    -Wl,--section-start=.kernel=0xffffffff81000000,--section-start=.trace=0x500000 \
    -o events.elf "$here/events.S"
objcopy -O binary -j .trace events.elf events.pt
objcopy -O binary -j .user events.elf user.bin
objcopy -O binary -j .kernel events.elf kernel.bin
nm -g events.elf | grep '^ffff' >kernel.map
quietly "$ptrail" export events.pt --code user.bin@0x401000 --code kernel.bin@0xffffffff81000000 \
    --symbols kernel.map --nom-freq 24 --to perf -o events
agree events
agree events --itrace=i1icrs7 -F -period,-dso,+cpu
agree events --itrace=i1ibxwpe -F +flags,+addr --ns
agree events --itrace=be-o
agree events --itrace=i2ixwpgl -F +brstack
for event in transactions ptwrite mwait pwre exstop pwrx cbr psb; do
    grep -q " $event: " ours.txt || fail "there is no sample of $event"
done

# Code that changes, 32-bit code, and shared libraries with their stubs.
gcc -static -o rewrite "$ROOT/tests/programs/rewrite.c"
gcc -m32 -static -nostdlib -fno-pic -fno-stack-protector -o bits32 "$ROOT/tests/programs/bits32.c"
gcc -s -rdynamic -o dynamic "$ROOT/tests/programs/children.c"
for run in rewrite bits32 dynamic; do
    quietly env -i "$ptrail" record --backend software --cpus 1 --truth-dir $run.truth \
        -o $run.ptrail -- ./$run
    [[ $run == dynamic ]] || rm $run
    quietly "$ptrail" export $run.ptrail --to perf -o $run.perf
    theirs $run.perf --itrace=i1i -F tid,ip | is_truth $run
    agree $run.perf --itrace=i1ibe -F +flags,+insn
    agree $run.perf --itrace=i1000t --ns
done
[[ $(ours dynamic.perf) == *' fork@plt+0x0 '* ]] || fail "a stub has no name"

source "$here/real.bash"
