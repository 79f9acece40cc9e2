/* Included before each file of the module, which then uses the emulated PT and not the real one. */
#include <linux/types.h>

#include "../emulated-pt/emulated_pt.h"

#define EMULATED_REGISTERS \
	.cpuid = emulated_pt_cpuid, .read_msr = emulated_pt_read_msr, .write_msr = emulated_pt_write_msr
