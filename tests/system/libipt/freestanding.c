/* The freestanding library, with no C library, in heaps from too small to ample. It exits with a line. */
#include "loop.h"

#define REQUIRE(condition) \
	if (!(condition))  \
	return __LINE__

static uint8_t heap[400 << 10], trace[ROUNDS * 10], loop[40] = LOOP_CODE;

static int read_loop(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context)
{
	(void)asid, (void)context;
	for (size_t at = 0; at < size; at++)
		buffer[at] = loop[ip - BASE + at];
	return size;
}

/* The instructions, or the error if there are none. */
static long decode(const struct pt_config *config)
{
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
	struct pt_event event;
	struct pt_block block;
	long count = 0;
	if (!decoder)
		return -pte_nomem;
	pt_image_set_callback(pt_blk_get_image(decoder), read_loop, NULL);
	int status = pt_blk_sync_forward(decoder);
	while (status >= 0) {
		if (status & pts_event_pending)
			status = pt_blk_event(decoder, &event, sizeof(event));
		else if ((status = pt_blk_next(decoder, &block, sizeof(block))) >= 0)
			count += block.ninsn;
	}
	pt_blk_free_decoder(decoder);
	return count ? count : status;
}

static int test(void)
{
	static struct pt_image *ballast[sizeof(heap) / 32];
	struct pt_config config;
	size_t count = 0, failures = 0, successes = 0;
	pt_config_init(&config);
	config.begin = trace, config.end = trace + sizeof(trace);
	REQUIRE(!pt_blk_alloc_decoder(&config) && ptrail_heap_init(heap, 16) == -pte_invalid);
	REQUIRE(!ptrail_heap_init(heap, sizeof(heap)) && ptrail_heap_init(heap, sizeof(heap)) == -pte_invalid);
	REQUIRE(!write_loop(&config));

	while ((ballast[count] = pt_image_alloc(NULL)))
		count++;
	REQUIRE(!pt_pkt_alloc_decoder(&config) && !pt_qry_alloc_decoder(&config));
	for (size_t full = ptrail_heap_used(); count; pt_image_free(ballast[--count])) {
		if (successes && count % 16)
			continue;
		size_t used = ptrail_heap_used();
		long result = decode(&config);
		REQUIRE(result == -pte_nomem || result == ROUNDS * INSTRUCTIONS_PER_ROUND);
		REQUIRE(ptrail_heap_used() == used);
		failures += result < 0, successes += result > 0;
		/* The page gives this much as enough. */
		REQUIRE(result > 0 || full - used < 128 << 10);
	}
	REQUIRE(failures && successes && !ptrail_heap_used());
	return 0;
}

__attribute__((force_align_arg_pointer)) void _start(void)
{
	__asm__ volatile("syscall" : : "a"(60), "D"(test()));
}
