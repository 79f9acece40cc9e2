# What every system check can use. CHECK is the name of the running one.
set -euo pipefail
shopt -s inherit_errexit

ROOT=$PWD
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Downloads and builds that are worth keeping between runs.
CACHE=$TARGET/system/cache
# Bare-metal builds, apart from the host's so that neither makes the other stale.
BARE_METAL=$CACHE/bare-metal
# The check's own files. It starts empty, and stays for a look after a failure.
WORK=$TARGET/system/work/${CHECK:?}
rm -rf "$WORK"
mkdir -p "$CACHE" "$WORK"

# fail MESSAGE: ends the check.
fail() {
    echo "$CHECK: $*" >&2
    exit 1
}

# need PROGRAM_OR_FILE DEBIAN_PACKAGE: says what to install if it is missing.
need() {
    command -v "$1" >/dev/null || [[ $1 == /* && -e $1 ]] ||
        fail "$1 is missing. Debian has it in the package $2."
}

# host_program NAME: builds one of the workspace's programs and prints its path.
host_program() {
    # With an example, the dependencies get the features of a test build, and are not built twice.
    cargo build --quiet --manifest-path "$ROOT/Cargo.toml" --target-dir "$TARGET" --bin "$1" \
        --example unpack
    echo "$TARGET/debug/$1"
}

# Prints the folder with the source of Rust's own libraries, which it fetches if it must.
rust_source() {
    local library=lib/rustlib/src/rust/library sysroot version copy
    sysroot=$(rustc --print sysroot)
    version=$(rustc --version | cut -d' ' -f2)
    copy=$CACHE/rust-src-$version
    exec 9>"$CACHE/rust-src.lock" && flock 9
    if [[ ! -d $sysroot/$library && ! -d $copy/$library ]]; then
        echo "Adding rust-src with rustup." >&2
        if ! rustup component add rust-src >"$WORK/rustup.log" 2>&1; then
            command -v micromamba >/dev/null || fail "rust-src is missing: $(<"$WORK/rustup.log")"
            echo "That failed. Fetching conda-forge's rust-src $version into $copy." >&2
            micromamba create --quiet -y -p "$copy" -c conda-forge --no-deps "rust-src=$version" >&2
        fi
    fi
    if [[ -d $sysroot/$library ]]; then echo "$sysroot/$library"; else echo "$copy/$library"; fi
}

# cargo_build_std TRIPLE CRATES SUBCOMMAND [ARGUMENT]...: runs cargo with CRATES, such as `core` or
# `core,alloc`, built from source, so that RUSTFLAGS hold for them too.
cargo_build_std() {
    local source
    source=$(rust_source)
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$source \
        cargo "$3" -Zbuild-std="$2" --target "$1" --target-dir "$BARE_METAL" "${@:4}"
}

# cargo_bare_metal TRIPLE CRATES SUBCOMMAND [ARGUMENT]...: the same, but with the installed target
# if there is one. A release build lands in $BARE_METAL/TRIPLE/release.
cargo_bare_metal() {
    if [[ -d $(rustc --print target-libdir --target "$1") ]]; then
        cargo "$3" --target "$1" --target-dir "$BARE_METAL" "${@:4}"
    else
        cargo_build_std "$@"
    fi
}
