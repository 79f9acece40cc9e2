# For a check that runs a guest with emulated PT. It builds on helpers.bash.

# Builds the QEMU plugin with the emulated registers, and prints its path.
emulated_pt_plugin() {
    cargo build --quiet --manifest-path "$ROOT/Cargo.toml" --target-dir "$TARGET" \
        -p ptrail-qemu --features emulated-pt
    # A copy, since a build without the feature would replace the original.
    cp "$TARGET/debug/libptrail_qemu.so" "$WORK/emulated-pt.so"
    echo "$WORK/emulated-pt.so"
}
