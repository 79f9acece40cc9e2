# The freestanding C library, and host programs that link it. It builds on helpers.bash.

# Builds the library and sets LIBRARY.
build_c_library() {
    need cc build-essential
    RUSTFLAGS="-Crelocation-model=static -Cjump-tables=n" cargo_bare_metal x86_64-unknown-none core \
        build --quiet --locked --profile freestanding -p ptrail-ffi
    LIBRARY=$BARE_METAL/x86_64-unknown-none/freestanding/libptrail_ffi.a
}

# c_program NAME: builds NAME.c of this folder as $WORK/NAME.
c_program() {
    cc -O2 -static -mno-red-zone -Wall -Werror -Icore/ffi/include -o "$WORK/$1" \
        "tests/system/c-library/$1.c" "$LIBRARY"
}
