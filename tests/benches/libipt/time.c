/* Times each decoder on each input, and prints `INPUT|ROW|MILLISECONDS|WHAT IT COUNTED`. */
#include "../../system/libipt/input.h"
#include <fnmatch.h>
#include <time.h>

#define SMALL 4096
#define SMALL_ROUNDS 1000

static struct input input;
static struct pt_config small;
static double started;
/* Takes a part of each item, as any consumer does. */
static volatile uint64_t consumed;

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Decodes with a new decoder and a cold cache. Adding the sections is not timed. */
#define FLOW(name, kind, unit_type, instructions)                                      \
	static uint64_t name(const struct pt_config *config, int by_callback)          \
	{                                                                              \
		struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);         \
		struct pt_image *image = pt_image_alloc(NULL);                         \
		uint64_t count = 0, sum = 0;                                           \
		pt_iscache_set_limit(cache, UINT64_MAX);                               \
		if (by_callback)                                                       \
			pt_image_set_callback(image, read_code, &input);               \
		else                                                                   \
			add_sections(image, cache, &input);                            \
		started = now();                                                       \
		struct kind##_decoder *decoder = kind##_alloc_decoder(config);         \
		kind##_set_image(decoder, image);                                      \
		for (int status; (status = kind##_sync_forward(decoder)) != -pte_eos;) \
			while (status >= 0) {                                          \
				struct pt_event event;                                 \
				struct unit_type unit;                                 \
				if (status & pts_event_pending) {                      \
					status = kind##_event(decoder, &event, sizeof(event)); \
				} else if ((status = kind##_next(decoder, &unit, sizeof(unit))) >= 0) { \
					count += instructions, sum += unit.ip;         \
				}                                                      \
			}                                                              \
		kind##_free_decoder(decoder);                                          \
		started = now() - started, consumed = sum;                             \
		pt_image_free(image);                                                  \
		pt_iscache_free(cache);                                                \
		started = now() - started;                                             \
		return count;                                                          \
	}

#define pt_blk_decoder pt_block_decoder
FLOW(decode_blocks, pt_blk, pt_block, unit.ninsn)
FLOW(decode_instructions, pt_insn, pt_insn, 1)

static uint64_t blocks(void) { return decode_blocks(&input.config, 0); }
static uint64_t blocks_by_callback(void) { return decode_blocks(&input.config, 1); }
static uint64_t instructions(void) { return decode_instructions(&input.config, 0); }
static uint64_t instructions_by_callback(void) { return decode_instructions(&input.config, 1); }
static uint64_t small_by_callback(void) { return decode_instructions(&small, 1); }

/* Intel's library ignores the variable. */
static uint64_t instructions_kept(void)
{
	setenv("PTRAIL_KEEP_CODE", "1", 1);
	uint64_t count = instructions_by_callback();
	unsetenv("PTRAIL_KEEP_CODE");
	return count;
}

static uint64_t packets(void)
{
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&input.config);
	struct pt_packet packet;
	uint64_t count = 0, sum = 0;
	while (!pt_pkt_sync_forward(decoder))
		while (pt_pkt_next(decoder, &packet, sizeof(packet)) > 0)
			count++, sum += packet.type;
	pt_pkt_free_decoder(decoder);
	consumed = sum;
	return count;
}

static uint64_t events(void)
{
	struct pt_event_decoder *decoder = pt_evt_alloc_decoder(&input.config);
	struct pt_event event;
	uint64_t count = 0;
	while (!pt_evt_sync_forward(decoder))
		while (!pt_evt_next(decoder, &event, sizeof(event)))
			count += event.type == ptev_tip;
	pt_evt_free_decoder(decoder);
	return count;
}

static uint64_t queries(void)
{
	struct pt_query_decoder *decoder = pt_qry_alloc_decoder(&input.config);
	struct pt_event event;
	uint64_t count = 0, ip;
	for (int status, taken; (status = pt_qry_sync_forward(decoder, &ip)) != -pte_eos;)
		while (status >= 0) {
			if (status & pts_event_pending)
				status = pt_qry_event(decoder, &event, sizeof(event));
			else if ((status = pt_qry_cond_branch(decoder, &taken)) >= 0)
				count += taken;
			else
				status = pt_qry_indirect_branch(decoder, &ip);
		}
	pt_qry_free_decoder(decoder);
	return count;
}

#define ALLOCATE(kind)                                              \
	static uint64_t allocate_##kind(void)                       \
	{                                                           \
		uint64_t count = 0;                                 \
		for (int round = 0; round < SMALL_ROUNDS; round++) { \
			void *decoder = kind##_alloc_decoder(&small); \
			count += decoder != NULL;                   \
			kind##_free_decoder(decoder);               \
		}                                                   \
		return count;                                       \
	}

ALLOCATE(pt_blk) ALLOCATE(pt_insn) ALLOCATE(pt_qry) ALLOCATE(pt_evt) ALLOCATE(pt_pkt)

static const struct {
	const char *name;
	uint64_t (*run)(void);
} rows[] = {
	{"`pt_blk_next`", blocks},
	{"`pt_insn_next`", instructions},
	{"`pt_pkt_next`", packets},
	{"`pt_evt_next`", events},
	{"`pt_qry_*`", queries},
	{"`pt_blk_next`, callback", blocks_by_callback},
	{"`pt_insn_next`, callback", instructions_by_callback},
	{"`pt_insn_next`, callback, code kept", instructions_kept},
	{"`pt_insn_next`, callback, first 4 KiB", small_by_callback},
	{"1,000 x alloc and free, blocks", allocate_pt_blk},
	{"the same, instructions", allocate_pt_insn},
	{"the same, queries", allocate_pt_qry},
	{"the same, events", allocate_pt_evt},
	{"the same, packets", allocate_pt_pkt},
};

/* An argument is a pattern for the names of the rows to run. */
int main(int argc, char **argv)
{
	while (read_input(&input)) {
		small = input.config, small.end = small.begin + SMALL;
		for (size_t row = 0; row < sizeof(rows) / sizeof(*rows); row++) {
			double best = 1e9, spent = 0;
			uint64_t count = 0;
			if (argc > 1 && fnmatch(argv[1], rows[row].name, 0))
				continue;
			for (int round = 0; round < 2 || spent < 200; round++) {
				started = now();
				count = rows[row].run();
				double time = now() - started;
				best = time < best ? time : best, spent += time;
			}
			printf("%s|%s|%f|%" PRIu64 "\n", input.name, rows[row].name, best, count);
		}
	}
	return 0;
}
