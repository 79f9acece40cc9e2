# Intel's libipt 2.1.2, and the inputs of the C programs. It builds on helpers.bash.

HERE=tests/system/libipt

# Builds it once, with the optimisation of its own release build. INTEL gets lib/ and include/.
build_intel_libipt() {
    need cc build-essential
    need jq jq
    INTEL=$CACHE/libipt-2.1.2
    [[ -e $INTEL/lib/libipt.so ]] && return
    local source
    source=$(cargo metadata --locked --format-version 1 --features ptrail-tests/libipt |
        jq -r '.packages[] | select(.name == "libipt-sys") | .manifest_path')
    source=${source%/*}/libipt
    mkdir -p "$INTEL"/{lib,include}
    sed 's/${PT_VERSION_MAJOR}/2/; s/${PT_VERSION_MINOR}/1/; s/${PT_VERSION_PATCH}/2/' \
        "$source/libipt/include/intel-pt.h.in" >"$INTEL/include/intel-pt.h"
    cc -O3 -DNDEBUG -shared -fPIC -fvisibility=hidden -Wl,-soname,libipt.so.2 -DFEATURE_THREADS \
        -DPT_VERSION_{MAJOR=2,MINOR=1,PATCH=2,BUILD=0,EXT=\"\"} -I"$INTEL/include" \
        -I"$source"/{include,libipt/internal/include{,/posix}} \
        "$source"/libipt/src/{*.c,posix/pt_section_posix.c} -pthread -o "$INTEL/lib/libipt.so.2"
    ln -s libipt.so.2 "$INTEL/lib/libipt.so"
}

# What input.h reads, but for the trace and the code, from the options of a vector or a capture.
SETTINGS='def settings: "clock \([.mtc_freq, .nom_freq, .cpuid_0x15_eax, .cpuid_0x15_ebx]
    | map(. // 0) | join(" "))";'

# Prints all vectors for input.h.
vector_inputs() {
    jq -r "$SETTINGS"' "name \(.name)", (.cpu // empty | "cpu \(gsub("/"; " "))"),
        (.options | settings, (to_entries[] | select(.value == true) | .key),
            (.addr_filters[] | "filter \(.index) \(.cfg) \(.a) \(.b)")),
        (.image[] | "code \(.address) \(.bytes)"), "trace \(.trace)"' "$PTRAIL_CORPUS"/vectors/*.json
}

# capture_inputs NAME...: prints these captures for input.h. libipt needs a model with BDM70 for them.
capture_inputs() {
    local name
    for name; do
        jq -r --arg name "$name" --arg folder "$PTRAIL_CORPUS/captures/$name" "$SETTINGS"'
            "name \($name)", "cpu 6 126", (.clock | settings),
            (.sections[] | "code_file \(.address) \(.offset) \(.size) \($folder)/code.bin"),
            "trace_file \($folder)/trace.pt"' "$PTRAIL_CORPUS/captures/$name/capture.json"
    done
}
