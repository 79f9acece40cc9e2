// SPDX-License-Identifier: MIT OR Apache-2.0
/* A flight recorder: it traces the kernel on every CPU, and tells how each got to a crash. */
#include <linux/log2.h>
#include <linux/module.h>

#include "recorder.h"

struct settings settings = {
	.ring_kib = 1024, .entries = 64, .capture_kib = 512, .nmi_capture_kib = 48, .fold = true,
};

module_param_named(ring_kib, settings.ring_kib, uint, 0444);
MODULE_PARM_DESC(ring_kib, "KiB of trace for each CPU: a power of two from 8 to 8192 (1024)");
module_param_named(entries, settings.entries, uint, 0444);
MODULE_PARM_DESC(entries, "Lines in each CPU's tail: 1 to 10000 (64)");
module_param_named(capture_kib, settings.capture_kib, uint, 0644);
MODULE_PARM_DESC(capture_kib, "The most KiB of capture to print at a crash, or 0 for none (512)");
module_param_named(nmi_capture_kib, settings.nmi_capture_kib, uint, 0644);
MODULE_PARM_DESC(nmi_capture_kib, "The same in NMI context, where it must fit the log buffer (48)");
module_param_named(instructions, settings.instructions, bool, 0644);
MODULE_PARM_DESC(instructions, "Show each instruction in a tail, and not each branch (N)");
module_param_named(fold, settings.fold, bool, 0644);
MODULE_PARM_DESC(fold, "Show a loop as one round and a count (Y)");
module_param_array_named(filter, settings.filter, ulong, &settings.filter_count, 0400);
MODULE_PARM_DESC(filter, "FIRST,LAST[,FIRST,LAST]: trace only the code at these addresses");

static int __init recorder_init(void)
{
	int error;

	if (!is_power_of_2(settings.ring_kib) || settings.ring_kib < 8 || settings.ring_kib > 8192) {
		pr_err("ring_kib must be a power of two from 8 to 8192\n");
		return -EINVAL;
	}
	if (settings.entries < 1 || settings.entries > 10000) {
		pr_err("entries must be from 1 to 10000\n");
		return -EINVAL;
	}
	if (settings.filter_count % 2) {
		pr_err("filter must have a first and a last address for each range\n");
		return -EINVAL;
	}
	/* The hooks patch the kernel's text, which must not change under a recording. */
	error = crash_init();
	if (error)
		return error;
	error = rings_init();
	if (error) {
		crash_exit();
		rings_exit();
		return error;
	}
	files_init();
	pr_info("recording %u CPUs, with %u KiB for each\n", num_online_cpus(), settings.ring_kib);
	return 0;
}

static void __exit recorder_exit(void)
{
	files_exit();
	crash_exit();
	rings_exit();
}

module_init(recorder_init);
module_exit(recorder_exit);
MODULE_DESCRIPTION("A flight recorder on Intel Processor Trace");
MODULE_LICENSE("Dual MIT/GPL");
