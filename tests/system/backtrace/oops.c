// SPDX-License-Identifier: MIT OR Apache-2.0
/* Reads through a null pointer when its parameter is written. Only for a QEMU guest. */
#include <linux/module.h>

static int *volatile nowhere;

static int crash(const char *value, const struct kernel_param *parameter)
{
	return *nowhere;
}

module_param_call(crash, crash, NULL, NULL, 0200);
MODULE_DESCRIPTION("Oopses on request, to test call stacks");
MODULE_LICENSE("Dual MIT/GPL");
