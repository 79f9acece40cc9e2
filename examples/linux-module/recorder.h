/* What the parts of the flight recorder share. */
#ifndef RECORDER_H
#define RECORDER_H

#undef pr_fmt
#define pr_fmt(format) "ptrail: " format

#include <linux/percpu.h>
#include <linux/seq_file.h>
#include <linux/sizes.h>

#include "ptrail.h"

/* No emulator has PT, so the system check builds the module with registers of its own. */
#ifdef EMULATED_REGISTERS
#define EMULATED true
#else
#define EMULATED false
#define EMULATED_REGISTERS
#endif

/* main.c: the parameters. */
struct settings {
	unsigned int ring_kib, entries, capture_kib, nmi_capture_kib;
	bool instructions, fold;
	unsigned long filter[4];
	unsigned int filter_count;
};
extern struct settings settings;

/* rings.c: each CPU's recording. */
struct ring {
	struct ptrail_header *header;
	u64 *table;
	struct ptrail_region *regions;
	unsigned int region_count;
	/* Where a crash, or the NMI that told of it, interrupted this CPU. */
	unsigned long last_ip;
	bool has_last_ip;
};
DECLARE_PER_CPU(struct ring, rings);

int rings_init(void);
void rings_exit(void);
void rings_pause(void);
void rings_resume(void);
void ring_stop(const struct pt_regs *interrupted);

/* report.c: tails and captures, to a file or else to the console. */
struct reporter;

struct reporter *reporter_new(struct seq_file *file);
void reporter_free(struct reporter *reporter);
void report_tails(struct reporter *reporter, unsigned int first_cpu);
void report_capture(struct reporter *reporter, const struct ptrail_reason *reason, size_t limit);

/* crash.c: the hooks. */
int crash_init(void);
void crash_exit(void);

/* debugfs.c: dumps on request. */
void files_init(void);
void files_exit(void);

#endif
