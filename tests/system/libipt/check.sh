# The drop-in libipt, as installed: C programs give the same with it as with Intel's 2.1.2.
# PARTS chooses among the check_ functions.

source tests/system/libipt/build.bash
: "${PTRAIL_CORPUS:?is not set}"
need /usr/include/intel-pt.h libipt-dev
need gdb gdb
need valgrind valgrind
need pkg-config pkgconf

build_intel_libipt
OURS=$WORK/ours
PROFILE=dev CARGO_TERM_QUIET=true alloc-shim/libipt/install "$OURS"
export PKG_CONFIG_PATH=$OURS/lib/pkgconfig
CC=(cc -O1 -g -Wall -Wextra -Werror)

# with LIBRARY COMMAND...
with() { LD_LIBRARY_PATH=$1/lib "${@:2}"; }

# both OUTPUT INPUT COMMAND...: runs it with each library at once, into OUTPUT.intel and OUTPUT.ours.
both() {
    with "$INTEL" "${@:3}" <"$2" >"$WORK/$1.intel" &
    with "$OURS" "${@:3}" <"$2" >"$WORK/$1.ours"
    wait $!
}

# same OUTPUT INPUT COMMAND...
same() {
    both "$@"
    [[ -s $WORK/$1.intel ]] && cmp "$WORK/$1".{intel,ours}
}

functions() { nm -D --defined-only "$1" | awk '$3 ~ /^pt_/ { print $3 }' | sort; }

# layout HEADER_FOLDER: the size of each structure, the place of each field, and each constant.
layout() {
    cc -g -fno-eliminate-unused-debug-types -c -x c "$1/intel-pt.h" -o "$WORK/header.o"
    gdb -batch -nx -x "$HERE/layout.py" "$WORK/header.o" | sort
}

check_interface() {
    objdump -p "$OURS/lib/libipt.so" | grep 'SONAME *libipt\.so\.2$' >/dev/null
    functions "$INTEL/lib/libipt.so" >"$WORK/functions"
    (($(wc -l <"$WORK/functions") == 85))
    diff <(printf 'pt_%s_resync\n' blk insn | sort - "$WORK/functions") <(functions "$OURS/lib/libipt.so")
    cc -std=c99 -pedantic -Wall -Wextra -Werror -Wno-unused-const-variable -fsyntax-only "$OURS/include/intel-pt.h"
    c++ -pedantic -Wall -Wextra -Werror -fsyntax-only -x c++ "$OURS/include/intel-pt.h"
    layout "$OURS/include" >"$WORK/layout"
    grep -qx 'struct pt_event.variant.vmexit.ip at 512 takes 64' "$WORK/layout"
    layout "$INTEL/include" | diff - "$WORK/layout"
    # Debian's 2.0 has fewer fields, so of its unions only the members have to agree.
    layout /usr/include | comm -23 - "$WORK/layout" |
        diff - <(printf '%s\n' 'struct pt_event takes 512' 'struct pt_event.variant at 320 takes 192')
}

# listed OUTPUT: the vectors and decoders with differences are those of differences.txt.
listed() {
    diff "$WORK/$1".{intel,ours} >"$WORK/$1.diff" || true
    awk 'NR == FNR { if (!/^#/) { rows++; vector[rows] = "^(" $2 ")$"; text[rows] = $0 " " }; next }
        /^[<>]/ && !seen[$2, $3]++ {
            decoder = $3; found = 0
            for (row = 1; row <= rows; row++) {
                plain = decoder; sub(/-callback/, "", plain)
                if ($2 ~ vector[row] && text[row] ~ " (" decoder "|" plain ") ") found = used[row] = 1
            }
            if (!found) { print "not listed: " $2, $3; failed = 1 }
        }
        END { for (row = 1; row <= rows; row++) if (!used[row]) { print "no difference: " text[row]; failed = 1 }
            exit failed }' "$HERE/differences.txt" "$WORK/$1.diff"
}

check_transcripts() {
    local name
    for name in $(awk '!/^#/ { print $1 }' "$HERE/differences.txt"); do
        grep -q "^| \`$name\` |" docs/moving-from-libipt.md || fail "the page lacks $name"
    done
    "${CC[@]}" "$HERE/transcript.c" -lipt -o "$WORK/old"
    "${CC[@]}" -I"$INTEL/include" "$HERE/transcript.c" -L"$INTEL/lib" -lipt -o "$WORK/new"
    with "$OURS" ldd "$WORK/old" | grep -F "$OURS/lib/libipt.so.2" >/dev/null
    with "$INTEL" ldd "$WORK/old" | grep -F "$INTEL/lib/libipt.so.2" >/dev/null
    for name in old new; do
        both "$name-vectors" "$WORK/vectors" "$WORK/$name"
        listed "$name-vectors"
    done
    same old-captures "$WORK/small-captures" "$WORK/old"
    same new-captures "$WORK/captures" "$WORK/new"
}

check_programs() {
    local name
    for name in changes contract extras; do
        "${CC[@]}" "$HERE/$name.c" $(pkg-config --cflags --libs libipt) -pthread -o "$WORK/$name"
    done
    same changes /dev/null "$WORK/changes"
    same contract /dev/null "$WORK/contract"
    "${CC[@]}" "$HERE/contract.c" $(pkg-config --static --cflags --libs libipt | sed 's/-lipt/-l:libipt.a/') \
        -Wl,--gc-sections,--strip-debug -o "$WORK/static"
    "$WORK/static" | cmp - "$WORK/contract.intel"

    # The vectors say what libipt 2.2 gives.
    jq -r 'def steps(unit): [.[] | if .type == unit then " " + .ip
            elif .type == "error" and .during == "decode" then " error" else empty end] | add;
        select(.options.resync_on_error) |
        "\(.name) insn\(.flow | steps("insn"))", "\(.name) block\(.blocks | steps("block"))"' \
        "$PTRAIL_CORPUS"/vectors/*resync*.json >"$WORK/resync"
    with "$OURS" "$WORK/extras" <"$WORK/vectors" | diff "$WORK/resync" -
}

# One vector of each case, and the two shortest captures.
check_memory() {
    local valgrind=(valgrind --quiet --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=all)
    awk '$1 == "name" { name = $2; sub(/-cpu_.*/, "", name); keep = !seen[name]++ && name !~ /^linear/ }
        keep' "$WORK/vectors" >"$WORK/sample"
    with "$OURS" "${valgrind[@]}" "$WORK/contract" >/dev/null
    with "$OURS" "${valgrind[@]}" "$WORK/changes" >/dev/null &
    with "$OURS" "${valgrind[@]}" "$WORK/extras" <"$WORK/sample" >/dev/null
    capture_inputs icelake unzip >>"$WORK/sample"
    with "$OURS" "${valgrind[@]}" "$WORK/new" <"$WORK/sample" >/dev/null
    wait $!
}

check_freestanding() {
    local library=$BARE_METAL/x86_64-unknown-none/freestanding/libipt.a
    RUSTFLAGS="-Crelocation-model=static -Cjump-tables=n" cargo_bare_metal x86_64-unknown-none core,alloc \
        build --quiet --locked --profile freestanding -p ptrail-libipt 2> >(grep -v 'crate type\|^$' >&2)
    diff <(functions "$OURS/lib/libipt.so" | grep -v _add_file) \
        <(nm --defined-only "$library" 2>/dev/null | awk '$3 ~ /^pt_/ { print $3 }' | sort)
    "${CC[@]}" -ffreestanding -nostdlib -static -fno-stack-protector -I"$OURS/include" \
        "$HERE/freestanding.c" "$library" -Wl,--gc-sections,-z,noexecstack -o "$WORK/freestanding"
    "$WORK/freestanding" || fail "freestanding.c fails at line $?"
}

# debug NAME BUNDLE: LLDB prints the same instructions, events and calls with either library.
debug() {
    local name=$WORK/$1 library
    {
        echo "trace load \"$2\""
        jq -r '(.processes // [{threads: .cpus}]) | to_entries[] | "target select \(.key)",
            (range(.value.threads | length) + 1 | "thread trace dump instructions \(.) -f -a -e -k -t",
                "thread trace dump function-calls \(.)")' "$2"
    } >"$name.commands"
    LD_DEBUG=libs LD_DEBUG_OUTPUT=$name.loaded \
        same "$1" /dev/null timeout 120 lldb-22 --no-lldbinit --batch --source "$name.commands"
    for library in "$INTEL" "$OURS"; do
        grep -qF "calling init: $library/lib/libipt.so.2" "$name".loaded.* || fail "LLDB did not load $library"
    done
    grep -q '^ *[0-9]*: .*0x' "$name.ours" && grep -q 'call tree #0' "$name.ours" || fail "$1 has no flow"
}

check_lldb() {
    source tests/system/lldb/bundles.bash
    build_family
    record_bundle per-thread
    record_bundle per-cpu --cpus 2
    debug per-thread "$WORK/per-thread.bundle/trace.json"
    debug per-cpu "$WORK/per-cpu.bundle/trace.json"
}

vector_inputs >"$WORK/vectors"
capture_inputs icelake unzip mruby >"$WORK/small-captures"
capture_inputs icelake unzip mruby qemu python cc1 >"$WORK/captures"
for part in ${PARTS:-interface transcripts programs memory freestanding lldb}; do
    "check_$part"
    echo "$part: ok at $SECONDS s"
done
