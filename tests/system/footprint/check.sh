# What the core costs in real, linked bare-metal programs.
#
# To measure another entry point, add a program to src/bin and a line below. The `footprint` tool
# takes any statically linked x86-64 ELF file, so a C program serves as well.

footprint=$(host_program footprint)
programs=$BARE_METAL/x86_64-unknown-none/release
RUSTFLAGS=-Crelocation-model=static cargo_bare_metal x86_64-unknown-none core \
    build --quiet --locked --release --manifest-path tests/system/footprint/Cargo.toml

over=()
# measure PROGRAM [OPTION]...
measure() {
    "$footprint" "$programs/$1" --max-stack 1024 "${@:2}" || over+=("$1")
}
measure blocks_in_place --max-size $((46 * 1024))
measure blocks_windowed --max-size $((46 * 1024))
measure tail
measure collect

# The report's call graph has no bound, so the program runs and measures its own stack.
"$footprint" "$programs/report" >"$WORK/report" || true
grep -v '^    \|a stack with no bound' "$WORK/report" | tee "$WORK/report.rest"
grep -q 'code and constants' "$WORK/report.rest" && ! grep -q FAILED "$WORK/report.rest" || over+=(report)
"$programs/report" >"$WORK/report.out"
for line in 'does not fit a FUP' 'led there' 'ToPA table'; do
    grep -q "$line" "$WORK/report.out" || fail "the report lacks '$line'"
done
used=$((10#$(tail -n 1 "$WORK/report.out")))
echo "  stack, painted: $used bytes, limit 1024"
((used <= 1024)) || over+=(report)

# These call through trait objects, which the tool takes for recursion. Its other rules hold.
for program in export stub; do
    "$footprint" "$programs/$program" >"$WORK/$program" || grep -q 'a stack with no bound' "$WORK/$program"
    grep 'FAILED' "$WORK/$program" | grep -v 'a stack with no bound' && over+=("$program")
done

# The tool's tests use assembly. This shows that it also sees a panic as this compiler builds one.
"$footprint" "$programs/panics" >"$WORK/panics" && fail "a program that can panic passed"
grep -q '^  FAILED: a panic path' "$WORK/panics" || fail "a panic path went unseen"

source tests/system/c-library/build.bash
build_c_library
# link NAME FUNCTION...: a program of these functions of the C library, and what they need.
link() {
    ld -static --gc-sections -e "$2" -o "$programs/$1" $(printf -- '--require-defined=%s ' "${@:2}") "$LIBRARY"
}
link c_blocks ptrail_decode ptrail_decoder_{size,init,deinit}
measure c_blocks --max-size $((46 * 1024)) --no-stack
link c_library $(grep -oP '^[a-z].*\b\Kptrail_\w+(?=\()' core/ffi/include/ptrail.h)
measure c_library --no-stack
c_program stack
"$WORK/stack" || over+=(c_stack)

# The archive's other members are Rust's builtins.
ar p "$LIBRARY" "$(ar t "$LIBRARY" | grep ^ptrail_ffi)" >"$WORK/library.o"
needs=$(nm --undefined-only --just-symbols "$WORK/library.o")
echo "The C library needs:" $needs
grep -vxE 'mem(cpy|move|set|cmp)' <<<"$needs" && over+=(c_symbols)

cargo_bare_metal thumbv7em-none-eabihf core build --quiet --release -p ptrail
echo "The core builds for a 32-bit target."

((${#over[@]} == 0)) || fail "not within the limits: ${over[*]}"
