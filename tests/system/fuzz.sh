# Builds every fuzz target, and runs each over its seeds and some changes of them.
#
# This keeps the targets working, and is no search: with no sanitizer, and coverage only of each
# target's own crate, the build can use the dependencies that the tests have compiled.
need c++ build-essential
need cmake cmake

flags=(--quiet --locked --manifest-path fuzz/Cargo.toml --target-dir "$TARGET" --all-features)
# What cannot be shared is built the quickest way.
for package in arbitrary iced-x86 indexmap libfuzzer-sys object@0.41 \
    ptrail{,-capture,-emulated-pt,-fuzz{,-ffi,-libipt},-tests,-tools,-tracer}; do
    flags+=(--config="profile.dev.package.'$package'."{opt-level=0,debug=false})
done
coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=1,inline-8bit-counters})
cargo build "${flags[@]}" --example seed
"$TARGET/debug/examples/seed" "$WORK/corpus"

for source in fuzz/targets/*; do
    name=$(basename "$source" .rs)
    [[ -d $WORK/corpus/$name ]] || fail "$name has no seeds"
    cargo rustc "${flags[@]}" --bin "$name" -- "${coverage[@]}"
    "$TARGET/debug/$name" "$WORK/corpus/$name" -runs=200 -seed=1 -timeout=60 \
        -artifact_prefix="$WORK/$name-" &>"$WORK/$name.log" ||
        fail "$name failed: $(tail -n 40 "$WORK/$name.log")"
    echo "$name: $(tail -n 1 "$WORK/$name.log")"
done
