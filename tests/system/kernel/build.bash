# Builds the modules against the guest kernel's headers. It builds on qemu.bash.

# Prints the folder of the headers, which Debian spreads over three packages.
linux_headers() {
    local release root headers package
    release=$(linux_release)
    root=$CACHE/linux-headers-$release
    headers=usr/src/linux-headers-$release
    if [[ ! -d $root ]]; then
        mkdir "$WORK/headers"
        for package in "headers-$release" "headers-${release%-cloud-amd64}-common" "kbuild-${release%-cloud-amd64}"; do
            cp -al "$(debian_files "linux-$package")/." "$WORK/headers"
        done
        sed -i "s| /usr/src/| $root/usr/src/|" "$WORK/headers/$headers/Makefile"
        mv "$WORK/headers" "$root"
    fi
    echo "$root/$headers"
}

# quiet_make NAME [ARGUMENT]...: makes $WORK/NAME, and takes any warning for an error. Only objtool
# checks the code against IBT, since QEMU does not enforce it.
quiet_make() {
    make -j2 -C "$WORK/$1" "${@:2}" >"$WORK/$1.make" 2>&1 || fail "$(<"$WORK/$1.make")"
    ! grep -i 'warning:' "$WORK/$1.make" || fail "the build of $1 has warnings"
}

# Makes real.ko, which is the module as it ships, emulated.ko and crasher.ko.
build_modules() {
    need make make
    local headers source name flags
    headers=$(linux_headers)
    source=$(rust_source)
    for name in real emulated; do
        mkdir "$WORK/$name"
        cp examples/linux-module/{*.c,*.h,*.lds,Kbuild,Makefile} "$WORK/$name"
        [[ $name == real ]] || flags="-include $ROOT/tests/system/kernel/emulated.h"
        __CARGO_TESTS_ONLY_SRC_ROOT=$source quiet_make "$name" KDIR="$headers" PTRAIL="$ROOT" \
            CARGO_TARGET_DIR="$CACHE/linux-module" KCFLAGS="${flags:-}"
        grep -q 'objtool .*ptrail\.o' "$WORK/$name/.ptrail.o.cmd" || fail "objtool did not run"
        cp "$WORK/$name/ptrail.ko" "$WORK/$name.ko"
    done
    build_test_module tests/system/kernel/crasher.c
}

# build_test_module SOURCE: makes a module of one C file, in $WORK.
build_test_module() {
    local name
    name=$(basename "$1" .c)
    mkdir "$WORK/$name"
    cp "$1" "$WORK/$name"
    # No calls for ftrace, so that a trace of its addresses holds nothing else.
    printf '%s\n' "obj-m := $name.o" 'ccflags-remove-y := $(CC_FLAGS_FTRACE)' >"$WORK/$name/Kbuild"
    quiet_make "$name" -C "$(linux_headers)" M="$WORK/$name" CONFIG_DEBUG_INFO_BTF_MODULES= modules
    cp "$WORK/$name/$name.ko" "$WORK"
}
