// SPDX-License-Identifier: MIT OR Apache-2.0
/* Crashes the kernel when `stack` or `nmi` is written to its parameter. Only for a QEMU guest. */
#include <asm/apic.h>
#include <asm/nmi.h>
#include <linux/delay.h>
#include <linux/module.h>

/* It keeps a function whole and under its own name. */
#define apart __attribute__((noipa))

struct packet {
	unsigned int length;
	unsigned long words[32];
};

static apart bool is_valid(const struct packet *packet)
{
	return packet->length <= ARRAY_SIZE(packet->words);
}

static apart void copy_words(volatile unsigned long *to, const struct packet *packet)
{
	for (unsigned int index = 0; index < packet->length; index++)
		to[index] = packet->words[index];
}

/* The bug: its buffer is smaller than a valid packet, and its callers' frames lie beyond. */
static apart __attribute__((no_stack_protector)) unsigned long parse_packet(const struct packet *packet)
{
	volatile unsigned long buffer[4];

	copy_words(buffer, packet);
	return buffer[0];
}

static apart unsigned long receive(unsigned int length)
{
	static struct packet packet;

	packet.length = length;
	return is_valid(&packet) ? parse_packet(&packet) + 1 : 0;
}

static void (*volatile forgotten_hook)(void);

static apart int call_hook_in_nmi(unsigned int type, struct pt_regs *regs)
{
	forgotten_hook();
	return NMI_HANDLED;
}

static apart int crash(const char *how, const struct kernel_param *parameter)
{
	/* By its first letter, so that the way to the first crash runs no code of the kernel's. */
	if (*how == 's') {
		receive(2);
		receive(32);
	} else if (*how == 'n') {
		register_nmi_handler(NMI_LOCAL, call_hook_in_nmi, 0, "crasher");
		apic->send_IPI_mask(cpumask_of(raw_smp_processor_id()), NMI_VECTOR);
		msleep(10000);
	}
	return -EINVAL;
}

module_param_call(crash, crash, NULL, NULL, 0200);
MODULE_DESCRIPTION("Crashes on request, to test the flight recorder");
MODULE_LICENSE("Dual MIT/GPL");
