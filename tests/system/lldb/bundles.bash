# Bundles of observed runs, and what LLDB makes of them. Source it after helpers.bash.

need lldb-22 lldb-22
need jq jq
PTRAIL=$(host_program ptrail)

# build_family: builds $WORK/family, which has threads, and the two programs that its children run.
build_family() {
    local source=$ROOT/tests/system/lldb variant
    cc -O1 -static-pie -pthread -o "$WORK/family" "$source/family.c"
    for variant in 1 2; do
        # With no build id it is never at hand for an export, so the second gets a stand-in.
        cc -O1 -static -no-pie -nostdlib -fno-stack-protector -DVARIANT=$variant \
            -Wl,--build-id="$( ((variant == 1)) && echo sha1 || echo none)" \
            -o "$WORK/child$variant" "$source/child.c"
    done
}

# record_bundle NAME [FLAG]...: records the family with these flags of `ptrail record`. It makes
# $WORK/NAME.ptrail, the bundle $WORK/NAME.bundle, and the observed addresses in $WORK/NAME.truth/TID.
record_bundle() {
    local name=$WORK/$1
    timeout 120 "$PTRAIL" record --backend software --children --truth-dir "$name.truth" "${@:2}" \
        -o "$name.ptrail" -- "$WORK/family" "$WORK/child1" "$WORK/child2" 2>"$name.log" ||
        fail "$(<"$name.log")"
    "$PTRAIL" export "$name.ptrail" --to lldb -o "$name.bundle" 2>>"$name.log" || fail "$(<"$name.log")"
}

# lldb_addresses BUNDLE FOLDER: writes the addresses that LLDB decodes to FOLDER/TID, and all that it
# printed to FOLDER.log.
lldb_addresses() {
    {
        echo "trace load \"$1/trace.json\""
        jq -r '(.processes // [{threads: .cpus}]) | to_entries[] | "target select \(.key)",
            (range(.value.threads | length) | "thread trace dump instructions \(. + 1) -f -a -r")' \
            "$1/trace.json"
    } >"$2.commands"
    run_lldb "$2"
}

# run_lldb FOLDER: the same, for the commands in FOLDER.commands.
run_lldb() {
    mkdir -p "$1"
    timeout 120 lldb-22 --no-lldbinit --batch --source "$1.commands" >"$1.log" 2>&1 ||
        fail "LLDB failed: $(tail -n 5 "$1.log")"
    awk -v folder="$1" '
        /^thread #[0-9]+: tid = / { file = folder "/" $5; close(file); printf "" >file }
        $1 ~ /^[0-9]+:$/ && $2 ~ /^0x/ { sub(/^0x0*/, "", $2); print $2 >file }' "$1.log"
}
