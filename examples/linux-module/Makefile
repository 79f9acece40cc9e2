# Builds ptrail.ko for the running kernel, or for the one whose headers are in KDIR.
KDIR ?= /lib/modules/$(shell uname -r)/build
export PTRAIL ?= $(abspath ../..)
CARGO_TARGET_DIR ?= $(PTRAIL)/target/linux-module

ifeq ($(wildcard $(KDIR)/include/config/auto.conf),)
$(error There are no kernel headers in $(KDIR). Install them, or set KDIR)
endif
include $(KDIR)/include/config/auto.conf

# The target has the kernel's code model, no red zone and no SSE. The rest follows its configuration.
rust-y := -Crelocation-model=static -Zplt=yes -Cjump-tables=n
rust-$(CONFIG_MITIGATION_RETHUNK)$(CONFIG_RETHUNK) += -Zfunction-return=thunk-extern
rust-$(CONFIG_MITIGATION_RETPOLINE)$(CONFIG_RETPOLINE) += -Zretpoline-external-thunk
rust-$(CONFIG_X86_KERNEL_IBT) += -Zcf-protection=branch
rust-$(CONFIG_FRAME_POINTER) += -Cforce-frame-pointers=y
padding := $(CONFIG_FUNCTION_PADDING_BYTES)
rust-$(CONFIG_CALL_PADDING) += -Zpatchable-function-entry=$(padding),$(padding)

library := $(CARGO_TARGET_DIR)/x86_64-unknown-none/freestanding/libptrail_ffi.a
kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) CONFIG_DEBUG_INFO_BTF_MODULES=

.PHONY: module library clean
module: library.o_shipped
	touch .library.o.cmd
	+$(kbuild) modules

# Rust's own `core` is built too, so that it gets the same flags.
$(library): library
	+RUSTC_BOOTSTRAP=1 RUSTFLAGS="$(rust-y)" cargo build --manifest-path $(PTRAIL)/Cargo.toml \
		--locked -p ptrail-ffi --profile freestanding --target x86_64-unknown-none \
		--target-dir $(CARGO_TARGET_DIR) -Zbuild-std=core

# The archive's other members are Rust's memcpy and the like, which the kernel has.
library.o_shipped: $(library) merge.lds
	$(AR) p $< $$($(AR) t $< | grep ^ptrail_ffi) > library.member
	$(LD) -r -T merge.lds library.member -o $@
	rm library.member

clean:
	+$(kbuild) clean
	rm -f library.o_shipped
