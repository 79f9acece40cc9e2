// SPDX-License-Identifier: MIT OR Apache-2.0
/* Each CPU's recording: its memory, and its life through hotplug, sleep and reboot. */
#include <linux/cpu.h>
#include <linux/cpuhotplug.h>
#include <linux/mm.h>
#include <linux/reboot.h>
#include <linux/slab.h>
#include <linux/suspend.h>
#include <linux/timekeeping.h>

#include "recorder.h"

/* Small enough to be had on a machine that has long been up. One table holds the largest ring. */
#define REGION_SIZE SZ_32K

DEFINE_PER_CPU(struct ring, rings);

/* The members that are null stand for the real instructions. */
static const struct ptrail_registers registers = { EMULATED_REGISTERS };
static u64 session;
static int hotplug_state;

/* Page tables through which a reader of a memory dump finds the code. A process's would not last. */
static pgd_t *kernel_tables;

static void *zeroed_pages(unsigned int cpu, size_t size)
{
	gfp_t flags = GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN;
	struct page *page = alloc_pages_node(cpu_to_node(cpu), flags, get_order(size));

	return page ? page_address(page) : NULL;
}

static void free_ring(struct ring *ring)
{
	for (unsigned int index = 0; index < ring->region_count; index++) {
		const struct ptrail_region *region = &ring->regions[index];

		free_pages((unsigned long)__va(region->address), get_order(region->size));
	}
	kfree(ring->regions);
	free_page((unsigned long)ring->table);
	kfree(ring->header);
	*ring = (struct ring){};
}

static bool allocate_ring(struct ring *ring, unsigned int cpu, bool chained)
{
	u32 total = settings.ring_kib * SZ_1K, size = chained ? min_t(u32, total, REGION_SIZE) : total;

	/* kmalloc aligns a power of two to its size, as a header needs. */
	ring->header = kzalloc(sizeof(*ring->header), GFP_KERNEL);
	ring->table = zeroed_pages(cpu, PAGE_SIZE);
	ring->regions = kcalloc(total / size, sizeof(*ring->regions), GFP_KERNEL);
	if (!ring->header || !ring->table || !ring->regions)
		return false;
	while (ring->region_count < total / size) {
		void *region = zeroed_pages(cpu, size);

		if (!region)
			return false;
		ring->regions[ring->region_count++] = (struct ptrail_region){ __pa(region), size };
	}
	return true;
}

static ptrail_status start(struct ring *ring, unsigned int cpu, struct ptrail_processor *processor)
{
	const struct ptrail_label label = { .session = session, .cr3 = __pa(kernel_tables), .cpu = cpu };
	const struct ptrail_table table = { __pa(ring->table), ring->table };
	struct ptrail_config config;
	ptrail_status status;

	status = ptrail_build_ring(processor, ring->regions, ring->region_count, &table, 1);
	status = status ?: ptrail_config_kernel(processor, &config);
	for (unsigned int at = 0; at < settings.filter_count; at += 2)
		status = status ?: ptrail_config_filter(&config, settings.filter[at], settings.filter[at + 1]);
	return status ?: ptrail_start(ring->header, &registers, &config, table.address, &label);
}

static int refuse(unsigned int cpu, ptrail_status status)
{
	pr_err("cannot record CPU %u: %s\n", cpu, ptrail_status_text(status));
	if (status == PTRAIL_STATUS_NO_PT)
		return -ENODEV;
	return status == PTRAIL_STATUS_IN_USE || status == PTRAIL_STATUS_VMX ? -EBUSY : -EINVAL;
}

/* It runs on that CPU. */
static int begin_recording(unsigned int cpu)
{
	struct ring *ring = this_cpu_ptr(&rings);
	struct ptrail_processor processor;
	ptrail_status status = ptrail_probe(&registers, &processor);

	if (status)
		return refuse(cpu, status);
	if (!allocate_ring(ring, cpu, ptrail_chains_regions(&processor))) {
		pr_err("cannot record CPU %u: there is no memory for its ring\n", cpu);
		return -ENOMEM;
	}
	status = start(ring, cpu, &processor);
	return status ? refuse(cpu, status) : 0;
}

static void pause_here(void *unused)
{
	ptrail_pause(this_cpu_read(rings.header), &registers);
}

static void resume_here(void *unused)
{
	ptrail_status status = ptrail_resume(this_cpu_read(rings.header), &registers);

	/* After a crash it is not paused but stopped, and keeps what it has. */
	if (status && status != PTRAIL_STATUS_NOT_PAUSED)
		refuse(smp_processor_id(), status);
}

void rings_pause(void)
{
	on_each_cpu(pause_here, NULL, true);
}

void rings_resume(void)
{
	on_each_cpu(resume_here, NULL, true);
}

/* The stop for a crash, in any context. */
void ring_stop(const struct pt_regs *interrupted)
{
	struct ring *ring = this_cpu_ptr(&rings);

	ptrail_stop(ring->header, &registers);
	if (interrupted) {
		ring->last_ip = interrupted->ip;
		ring->has_last_ip = true;
	}
}

static int cpu_arrives(unsigned int cpu)
{
	int error = 0;

	if (this_cpu_read(rings.header))
		resume_here(NULL);
	else
		error = begin_recording(cpu);
	/* An error refuses the module, but never keeps a later CPU from coming up. */
	return hotplug_state ? 0 : error;
}

static int cpu_leaves(unsigned int cpu)
{
	pause_here(NULL);
	return 0;
}

/* A sleep loses the registers, and a return from hibernation replaces the memory. */
static int machine_sleeps(struct notifier_block *block, unsigned long action, void *unused)
{
	if (action == PM_POST_SUSPEND || action == PM_POST_HIBERNATION || action == PM_POST_RESTORE)
		rings_resume();
	else
		rings_pause();
	return NOTIFY_DONE;
}

static struct notifier_block sleep_hook = { .notifier_call = machine_sleeps };

/* After a kexec the hardware would go on writing, into the next kernel's memory. */
static int machine_reboots(struct notifier_block *block, unsigned long action, void *unused)
{
	rings_pause();
	return NOTIFY_DONE;
}

static struct notifier_block reboot_hook = { .notifier_call = machine_reboots };

int rings_init(void)
{
	int state;

	kernel_tables = (pgd_t *)get_zeroed_page(GFP_KERNEL);
	if (!kernel_tables)
		return -ENOMEM;
	kernel_tables[pgd_index(__START_KERNEL_map)] = *pgd_offset(current->active_mm, __START_KERNEL_map);
	session = ktime_get_real_ns();

	state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "ptrail:online", cpu_arrives, cpu_leaves);
	if (state < 0)
		return state;
	hotplug_state = state;
	register_pm_notifier(&sleep_hook);
	register_reboot_notifier(&reboot_hook);
	return 0;
}

/* It also undoes a rings_init that failed. */
void rings_exit(void)
{
	unsigned int cpu;

	if (hotplug_state) {
		unregister_reboot_notifier(&reboot_hook);
		unregister_pm_notifier(&sleep_hook);
		cpuhp_remove_state(hotplug_state);
	}
	/* No CPU is tracing now, so this touches no register and may run anywhere. */
	for_each_possible_cpu(cpu) {
		ptrail_release(per_cpu(rings.header, cpu), &registers);
		free_ring(per_cpu_ptr(&rings, cpu));
	}
	free_page((unsigned long)kernel_tables);
}
