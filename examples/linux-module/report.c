// SPDX-License-Identifier: MIT OR Apache-2.0
/* Decodes the rings against the live kernel. For the console it runs in any context, NMI included. */
#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/nmi.h>
#include <linux/sched.h>
#include <linux/uaccess.h>
#include <linux/utsname.h>
#include <linux/vmalloc.h>

#include "recorder.h"

#define CACHED_BLOCKS 8192
/* The work between two touches of the watchdog, in bytes of trace or of output. */
#define BUDGET 4096

/* All that a report needs, allocated beforehand and kept off the stack. */
struct reporter {
	struct seq_file *file;
	struct ptrail_code code;
	struct ptrail_record record;
	struct ptrail_stream stream;
	char symbol[KSYM_SYMBOL_LEN];
	void *tail, *arena;
	size_t tail_size, arena_size;
};

static bool read_physical(void *unused, u64 address, u8 *buffer, size_t size)
{
	return pfn_valid(PHYS_PFN(address)) && !copy_from_kernel_nofault(buffer, __va(address), size);
}

/* The kernel, its modules and BPF lie in this range. Elsewhere, a read might reach a device. */
static size_t read_code(void *unused, const struct ptrail_space *space, u64 address, u8 *buffer,
			size_t size)
{
	if (address < __START_KERNEL_map || address >= MODULES_END)
		return 0;
	return copy_from_kernel_nofault(buffer, (void *)address, size) ? 0 : size;
}

/* Modules get at kallsyms only as text: "name+0x1c/0x80 [module]". */
static bool find_symbol(void *context, const struct ptrail_space *space, u64 address,
			struct ptrail_symbol *symbol)
{
	struct reporter *reporter = context;
	char *plus;
	u64 offset;

	sprint_symbol(reporter->symbol, address);
	plus = strchr(reporter->symbol, '+');
	if (!plus || sscanf(plus, "+%llx/%llx", &offset, &symbol->size) != 2)
		return false;
	/* The padding before each function has a name too, which would only swell a capture. */
	if (strstarts(reporter->symbol, "__pfx_"))
		return false;
	*plus = '\0';
	symbol->address = address - offset;
	symbol->name = reporter->symbol;
	return true;
}

#define say(reporter, format, ...) \
	((reporter)->file ? seq_printf((reporter)->file, format "\n", __VA_ARGS__) : \
			    (void)pr_alert(format "\n", __VA_ARGS__))

static void breathe(struct reporter *reporter)
{
	if (reporter->file)
		cond_resched();
	else
		touch_nmi_watchdog();
}

static void print_line(void *context, const char *line)
{
	struct reporter *reporter = context;

	say(reporter, "%s", line);
	breathe(reporter);
}

static bool write_capture(void *context, const u8 *bytes, size_t size)
{
	struct reporter *reporter = context;

	if (reporter->file)
		return !seq_write(reporter->file, bytes, size);
	printk(KERN_ALERT "%.*s\n", (int)size - 1, bytes);
	return true;
}

struct reporter *reporter_new(struct seq_file *file)
{
	size_t tail_size = ALIGN(ptrail_tail_size(settings.entries), 8);
	size_t arena_size = max(ptrail_decoder_size(CACHED_BLOCKS), ptrail_export_size(CACHED_BLOCKS));
	struct reporter *reporter = vzalloc(sizeof(*reporter) + tail_size + arena_size);

	if (!reporter)
		return NULL;
	reporter->file = file;
	reporter->code = (struct ptrail_code){
		.read = read_code, .find_symbol = find_symbol, .context = reporter, .ignore_cr3 = true,
	};
	reporter->stream.input.state = &reporter->record.state;
	reporter->stream.input.memory.read = read_physical;
	reporter->stream.emulated = EMULATED;
	reporter->tail = reporter + 1;
	reporter->tail_size = tail_size;
	reporter->arena = reporter->tail + tail_size;
	reporter->arena_size = arena_size;
	return reporter;
}

void reporter_free(struct reporter *reporter)
{
	vfree(reporter);
}

/* Makes the reporter's stream that CPU's. */
static ptrail_status select_cpu(struct reporter *reporter, unsigned int cpu)
{
	ptrail_status status = ptrail_header_read(per_cpu(rings.header, cpu), &reporter->record);

	reporter->stream.cpu = cpu;
	reporter->stream.unflushed = reporter->record.phase != PTRAIL_PHASE_PAUSED &&
				     reporter->record.phase != PTRAIL_PHASE_STOPPED;
	return status;
}

static ptrail_status report_tail(struct reporter *reporter, const struct ring *ring)
{
	const struct ptrail_tail_options options = {
		.fault = ring->last_ip,
		.has_fault = ring->has_last_ip,
		.unfolded = !settings.fold,
		.unit = settings.instructions ? PTRAIL_UNIT_INSTRUCTIONS : PTRAIL_UNIT_BRANCHES,
	};
	struct ptrail_decoder *decoder;
	struct ptrail_tail *tail;
	ptrail_status status;

	status = ptrail_decoder_init(reporter->arena, reporter->arena_size, &reporter->stream.input,
				     &reporter->code, &decoder);
	status = status ?: ptrail_tail_init(reporter->tail, reporter->tail_size, &options, &tail);
	if (status)
		return status;
	while ((status = ptrail_tail_run(tail, decoder, BUDGET)) == PTRAIL_STATUS_MORE)
		breathe(reporter);
	status = status ?: ptrail_tail_report(tail, print_line, reporter);
	ptrail_tail_deinit(tail);
	ptrail_decoder_deinit(decoder);
	return status;
}

void report_tails(struct reporter *reporter, unsigned int first_cpu)
{
	unsigned int cpu;

	for_each_cpu_wrap(cpu, cpu_possible_mask, first_cpu) {
		ptrail_status status;

		if (!per_cpu(rings.header, cpu))
			continue;
		say(reporter, "CPU %u:", cpu);
		status = select_cpu(reporter, cpu);
		if (!status && reporter->record.phase == PTRAIL_PHASE_DISPLACED)
			print_line(reporter, "no tail: something else has taken PT over");
		else if (!status && reporter->stream.unflushed)
			print_line(reporter, "no tail: it did not stop, so its write position is unknown");
		else
			status = status ?: report_tail(reporter, per_cpu_ptr(&rings, cpu));
		if (status)
			say(reporter, "no tail: %s", ptrail_status_text(status));
	}
}

void report_capture(struct reporter *reporter, const struct ptrail_reason *reason, size_t limit)
{
	const struct ptrail_output output = {
		.write = write_capture, .context = reporter, .limit = limit,
		.console = !reporter->file, .dump = get_cycles(),
	};
	struct ptrail_export *export;
	unsigned int cpu, left = 0;
	ptrail_status status;

	status = ptrail_export_init(reporter->arena, reporter->arena_size, &output, &reporter->code,
				    init_utsname()->release, &export);
	if (status) {
		pr_err("no capture: %s\n", ptrail_status_text(status));
		return;
	}
	ptrail_export_reason(export, reason);
	for_each_possible_cpu(cpu)
		left += !!per_cpu(rings.header, cpu);
	for_each_cpu_wrap(cpu, cpu_possible_mask, reason->cpu) {
		u64 room = ptrail_export_room(export), share;

		if (!per_cpu(rings.header, cpu))
			continue;
		/* A stretch is of use only whole, so the CPU that crashed gets the most. */
		share = room / max(left--, 1u);
		if (cpu == reason->cpu && reason->trigger != PTRAIL_TRIGGER_REQUEST)
			share = max(share, room / 8 * 7);
		reporter->stream.allowance = share;
		if (select_cpu(reporter, cpu) || ptrail_export_stream(export, &reporter->stream))
			continue;
		while (ptrail_export_run(export, BUDGET) == PTRAIL_STATUS_MORE)
			breathe(reporter);
	}
	ptrail_export_deinit(export);
}
