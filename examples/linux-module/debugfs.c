// SPDX-License-Identifier: MIT OR Apache-2.0
/* The files ptrail/tail and ptrail/capture. They show kernel addresses and code, so they are root's. */
#include <linux/capability.h>
#include <linux/cpu.h>
#include <linux/debugfs.h>
#include <linux/module.h>

#include "recorder.h"

static struct dentry *folder;
static DEFINE_MUTEX(dumping);

/* Recording pauses meanwhile, or the decoder would overwrite its own input. */
static int dump(struct seq_file *file, bool capture)
{
	const struct ptrail_reason reason = { .trigger = PTRAIL_TRIGGER_REQUEST };
	struct reporter *reporter = reporter_new(file);

	if (!reporter)
		return -ENOMEM;
	mutex_lock(&dumping);
	cpus_read_lock();
	rings_pause();
	if (capture)
		report_capture(reporter, &reason, file->size - 1);
	else
		report_tails(reporter, 0);
	rings_resume();
	cpus_read_unlock();
	mutex_unlock(&dumping);
	reporter_free(reporter);
	return 0;
}

static int show_tail(struct seq_file *file, void *unused)
{
	return dump(file, false);
}

static int show_capture(struct seq_file *file, void *unused)
{
	return dump(file, true);
}

/* With room for all of it, so that one pause is enough. */
static int open_dump(struct file *file, int (*show)(struct seq_file *, void *), size_t size)
{
	return capable(CAP_SYS_ADMIN) ? single_open_size(file, show, NULL, size) : -EPERM;
}

static int open_tail(struct inode *inode, struct file *file)
{
	return open_dump(file, show_tail, (settings.entries + 4ul) * 512 * num_present_cpus());
}

static int open_capture(struct inode *inode, struct file *file)
{
	size_t traces = (size_t)settings.ring_kib * SZ_1K * num_present_cpus();

	return open_dump(file, show_capture, min_t(size_t, traces + traces / 8 + SZ_8M, SZ_1G));
}

static const struct file_operations tail_file = {
	.owner = THIS_MODULE, .open = open_tail, .read = seq_read, .release = single_release,
};

static const struct file_operations capture_file = {
	.owner = THIS_MODULE, .open = open_capture, .read = seq_read, .release = single_release,
};

void files_init(void)
{
	folder = debugfs_create_dir("ptrail", NULL);
	debugfs_create_file("tail", 0400, folder, NULL, &tail_file);
	debugfs_create_file("capture", 0400, folder, NULL, &capture_file);
}

void files_exit(void)
{
	debugfs_remove_recursive(folder);
}
