// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Stops every CPU's trace at the first sign of a crash, and reports once the kernel has had its say.
 *
 * The notifiers are too late for the stop. Before the die notifier, the oops has gone to a slow
 * console, and the wait for that can fill a ring. Before the panic notifier the other CPUs have
 * been halted, and with kdump loaded it never runs. So kprobes catch the entry to both.
 */
#include <asm/apic.h>
#include <asm/nmi.h>
#include <linux/delay.h>
#include <linux/kdebug.h>
#include <linux/kprobes.h>
#include <linux/panic_notifier.h>

#include "recorder.h"

/* A CPU that has not answered by then is in an NMI of its own, or dead. An emulator is slow. */
#define ANSWER_MS (EMULATED ? 60000 : 1000)

static atomic_t stopped, reported;
static struct cpumask asked;
static struct reporter *reporter;

static int answer_nmi(unsigned int type, struct pt_regs *regs)
{
	if (!cpumask_test_cpu(smp_processor_id(), &asked))
		return NMI_DONE;
	ring_stop(regs);
	cpumask_clear_cpu(smp_processor_id(), &asked);
	return NMI_HANDLED;
}

static void stop_all(const struct pt_regs *fault)
{
	static struct cpumask others;

	ring_stop(fault);
	if (atomic_xchg(&stopped, true))
		return;
	cpumask_andnot(&others, cpu_online_mask, cpumask_of(smp_processor_id()));
	if (cpumask_empty(&others))
		return;
	cpumask_copy(&asked, &others);
	/* The write of an x2APIC's register does not wait for earlier stores. */
	mb();
	apic->send_IPI_mask(&others, NMI_VECTOR);
	for (int waited = 0; waited < ANSWER_MS * 100 && !cpumask_empty(&asked); waited++)
		udelay(10);
}

static int on_first_sign(struct kprobe *probe, struct pt_regs *regs)
{
	stop_all(NULL);
	return 0;
}

static void report_once(struct ptrail_reason *reason, const struct pt_regs *fault)
{
	/* In an NMI nothing reaches the console before the panic, so too much would push out the oops. */
	size_t kib = in_nmi() ? settings.nmi_capture_kib : settings.capture_kib;

	if (atomic_xchg(&reported, true))
		return;
	/* A kprobe is skipped while another runs, and they can all be switched off. */
	stop_all(fault);
	reason->cpu = smp_processor_id();
	report_tails(reporter, reason->cpu);
	if (kib)
		report_capture(reporter, reason, kib * SZ_1K);
}

static int on_die(struct notifier_block *block, unsigned long event, void *data)
{
	const struct die_args *args = data;
	struct ptrail_reason reason = { .trigger = PTRAIL_TRIGGER_EXCEPTION };

	/* Its trapnr is that of the task's last fault in user mode, so the vector is left out. */
	if (event == DIE_OOPS) {
		reason.message = args->str;
		reason.ip = args->regs->ip;
		report_once(&reason, args->regs);
	}
	return NOTIFY_DONE;
}

static int on_panic(struct notifier_block *block, unsigned long event, void *message)
{
	struct ptrail_reason reason = { .trigger = PTRAIL_TRIGGER_PANIC, .message = message };

	report_once(&reason, NULL);
	return NOTIFY_DONE;
}

static struct kprobe oops_probe = { .symbol_name = "oops_enter", .pre_handler = on_first_sign };
static struct kprobe panic_probe = { .symbol_name = "panic", .pre_handler = on_first_sign };
static struct kprobe *probes[] = { &oops_probe, &panic_probe };
static struct notifier_block die_hook = { .notifier_call = on_die };
static struct notifier_block panic_hook = { .notifier_call = on_panic, .priority = INT_MAX };

int crash_init(void)
{
	int error;

	reporter = reporter_new(NULL);
	if (!reporter)
		return -ENOMEM;
	error = register_nmi_handler(NMI_LOCAL, answer_nmi, NMI_FLAG_FIRST, "ptrail");
	if (error) {
		reporter_free(reporter);
		return error;
	}
	error = register_kprobes(probes, ARRAY_SIZE(probes));
	if (error)
		pr_warn("no kprobes (error %d), so a crash will stop the trace late\n", error);
	register_die_notifier(&die_hook);
	atomic_notifier_chain_register(&panic_notifier_list, &panic_hook);
	return 0;
}

void crash_exit(void)
{
	atomic_notifier_chain_unregister(&panic_notifier_list, &panic_hook);
	unregister_die_notifier(&die_hook);
	unregister_kprobes(probes, ARRAY_SIZE(probes));
	unregister_nmi_handler(NMI_LOCAL, "ptrail");
	reporter_free(reporter);
}
