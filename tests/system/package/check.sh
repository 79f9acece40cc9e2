# Outside the checkout, ptrail installs from git and from its packages, and a new no_std crate
# builds the README's example with the packaged core.
need git git
need jq jq

outside=$(mktemp -d)
# Cargo keeps its copy of a repository under that repository's name.
name=ptrail-${outside##*.}
trap 'rm -rf "$outside" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${name,,}"-*' EXIT
repository=$outside/${name,,}

# A repository of the files as they are now, whether or not they are committed.
git init --quiet "$repository"
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$repository"
git -C "$repository" add --all
git -C "$repository" -c user.name=check -c user.email= -c commit.gpgsign=false commit --quiet -m Check

cd "$repository"
mapfile -t crates < <(cargo metadata --no-deps --format-version 1 |
    jq -r '.packages[] | select(.publish != []) | .name')
# The builds below do what verifying would.
cargo package --quiet --locked --no-verify --target-dir "$WORK" "${crates[@]/#/--package=}"

# The unpacked packages stand in for a registry.
cd "$outside"
mkdir .cargo
echo '[patch.crates-io]' >.cargo/config.toml
for crate in "${crates[@]}"; do
    mkdir "$crate"
    tar -xf "$WORK/package/$crate"-[0-9]*.crate -C "$crate" --strip-components 1
    for file in LICENSE-APACHE LICENSE-MIT README.md; do
        cmp "$ROOT/$file" "$crate/$file" || fail "the package $crate lacks $file"
    done
    echo "$crate.path = '$outside/$crate'" >>.cargo/config.toml
done

# With the workspace's profile, the dependencies that it has built need no second build. They are
# copied, because installing from its folder would replace the ptrail that other checks are running.
mkdir -p target/debug
if [[ -d $TARGET/debug/deps ]]; then
    (cd "$TARGET/debug" && flock .cargo-lock tar -c --format posix --exclude '*ptrail*' \
        .fingerprint build deps/lib*.{rlib,rmeta,so}) | tar -x -C target/debug
fi
sed -n '/^\[profile.dev\]/,/^$/p' "$ROOT/Cargo.toml" >>.cargo/config.toml
# The rest is built as quickly as can be. The first two have other features in the workspace.
for crate in iced-x86 object ptrail ptrail-capture ptrail-tools ptrail-tracer; do
    printf '[profile.dev.package.%s]\nopt-level = 0\ndebug = false\nincremental = false\n' "$crate"
done >quick.toml
install "$ROOT/examples/sample/sample.elf" program

# try_install NAME ARGUMENT...: installs the command, and has it record, decode and verify.
try_install() {
    cargo install --quiet --locked --debug --config "$outside/quick.toml" \
        --target-dir "$outside/target" --root "$1" "${@:2}"
    local ptrail=$1/bin/ptrail capture=$WORK/$1.ptrail status=0
    "$ptrail" record --backend software -o "$capture" -- ./program 2>"$WORK/$1.log" || status=$?
    ((status == 42)) || fail "$1: the sample ends with 42, and not $status: $(<"$WORK/$1.log")"
    "$ptrail" insns "$capture" --format addr | cmp - "$ROOT/examples/sample/observed.txt"
    "$ptrail" verify "$capture" --elf program >>"$WORK/$1.log"
    echo "$1: records, decodes and verifies, at $SECONDS s"
}

try_install from-git --git "file://$repository" ptrail-tools
# This points the package's lock file at the other packages, and keeps every other version.
(cd ptrail-tools && cargo update --quiet --workspace)
try_install from-packages --path ptrail-tools

# The one package that nothing else here builds.
cargo build --quiet --manifest-path ptrail-heap/Cargo.toml --target-dir target

cargo new --quiet --lib --vcs none firmware
cd firmware
cat >>Cargo.toml <<END
ptrail = "*"

# As in the hypervisor example, whose build of Rust's own libraries this shares.
[profile.release]
opt-level = "s"
END
sed -n '/^```rust$/,/^```$/{/^```/!p}' ../ptrail/README.md >src/lib.rs
cp "$ROOT/tests/system/package/firmware.rs" src/main.rs
# The versions that the project has tested, and not whatever is newest today.
cp "$ROOT/Cargo.lock" .
cargo_bare_metal x86_64-unknown-none core build --quiet --release
grep -q 'oldest first' "$BARE_METAL/x86_64-unknown-none/release/firmware" ||
    fail "the report is not in the bare-metal program"
echo "The README's example links for x86_64-unknown-none, at $SECONDS s"
