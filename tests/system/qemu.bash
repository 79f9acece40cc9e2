# For the checks that run QEMU: the plugin, and Debian's 6.12 cloud kernel as a guest.

# A kernel argument that leaves out what takes much of the time of a boot, and no check needs.
QUICK_BOOT=initcall_blacklist=ftrace_check_for_weak_functions,load_system_certificate_list
QUICK_BOOT+=,trace_eval_init,jent_mod_init,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init

# Builds the QEMU plugin and prints its path.
qemu_plugin() {
    cargo build --quiet --release --manifest-path "$ROOT/Cargo.toml" --target-dir "$TARGET" \
        -p ptrail-qemu
    echo "$TARGET/release/libptrail_qemu.so"
}

# debian_files PACKAGE: fetches and unpacks a package without installing it, and prints the folder.
debian_files() {
    local folder=$CACHE/debian/$1 partial
    if [[ ! -d $folder ]]; then
        need apt-get apt
        echo "Fetching $1 into $folder." >&2
        partial=$(mktemp -d "$WORK/$1.XXXXXX")
        (cd "$partial" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1") >&2 ||
            fail "cannot fetch $1. Try apt-get update."
        dpkg -x "$partial"/*.deb "$partial/files"
        mkdir -p "$CACHE/debian"
        mv "$partial/files" "$folder"
        rm -r "$partial"
    fi
    echo "$folder"
}

# Prints the guest kernel's release, as in the names of its packages.
linux_release() {
    need apt-cache apt
    apt-cache depends linux-image-6.12-cloud-amd64 | sed -n 's/^ *Depends: linux-image-//p' | grep . ||
        fail "apt does not know linux-image-6.12-cloud-amd64. Try apt-get update on Debian 12."
}

# Prints the path of the guest kernel.
linux_image() {
    local release files
    release=$(linux_release)
    files=$(debian_files "linux-image-$release")
    echo "$files/boot/vmlinuz-$release"
}

# linux_initrd NAME SCRIPT [FILE]...: makes $WORK/NAME.initrd, which runs the shell script with
# busybox's commands and then powers off. The files are in the guest's root, where the script starts.
linux_initrd() {
    need cpio cpio
    need /bin/busybox busybox-static
    ! ldd /bin/busybox &>/dev/null || fail "busybox must be the one in the package busybox-static."
    local root=$WORK/$1.root
    mkdir -p "$root"/{bin,dev,proc,sys}
    cp /bin/busybox "$root/bin"
    cp -t "$root" "${@:2}"
    cat >"$root/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
sh -e /$(basename "$2") && echo "The script succeeded."
poweroff -f
END
    chmod +x "$root/init"
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$WORK/$1.initrd"
}

# linux_boot NAME KERNEL_ARGUMENTS [QEMU_ARGUMENT]...: boots $WORK/NAME.initrd on two vCPUs with no
# network, until it powers off or panics. Its console is in $WORK/NAME.console.
linux_boot() {
    need qemu-system-x86_64 qemu-system-x86
    local image
    image=$(linux_image)
    timeout 600 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 256 -nic none -display none \
        -monitor none -no-reboot -serial "file:$WORK/$1.console" -kernel "$image" \
        -initrd "$WORK/$1.initrd" -append "console=ttyS0 oops=panic panic=-1 $2" "${@:3}" ||
        fail "QEMU failed or hung. The guest's console is in $WORK/$1.console."
}
