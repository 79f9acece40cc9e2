/*
 * Measures the stack of the library's calls by painting it, and fails above a limit. They call through
 * trait objects, which leaves their call graphs with no bound.
 *
 * The rings are damaged at random, since gaps have the deepest calls. The callbacks' own small
 * frames are counted too. It must be built with -mno-red-zone.
 */
#include "machine.h"

#include "bts.h"

enum { PAINT = 0xa5, PAINTED = 4096, LIMIT = 1024, RINGS = 400 };
enum { DECODING, TAIL, EXPORT };

static struct {
	const char *part, *call;
	size_t bytes;
} deepest[] = { { "decoding" }, { "the tail and its report" }, { "the export" } };

#define MEASURE(part, function, ...)                                                     \
	({                                                                               \
		volatile uint8_t *bottom;                                                \
		size_t count = PAINTED;                                                  \
		__asm__ volatile("lea -%c3(%%rsp), %%rdi; mov %%rdi, %0; rep stosb"      \
				 : "=&r"(bottom), "+c"(count)                            \
				 : "a"(PAINT), "i"(PAINTED)                              \
				 : "rdi", "memory");                                     \
		ptrail_status status = function(__VA_ARGS__);                            \
		for (count = PAINTED; count && bottom[PAINTED - count] == PAINT; count--) \
			;                                                                \
		if (count > deepest[part].bytes)                                         \
			deepest[part].bytes = count, deepest[part].call = #function;     \
		CHECK(status >= 0);                                                      \
		status;                                                                  \
	})

static void use(unsigned variant, bool is_bts)
{
	const struct ptrail_tail_options options = {
		.unit = variant % 3, .has_fault = variant % 5 == 0, .fault = 0x400146,
	};
	const struct ptrail_output output = { .write = write_bytes, .console = variant % 2 };
	const struct ptrail_reason reason = { .message = "a test", .trigger = PTRAIL_TRIGGER_EXCEPTION };
	const struct ptrail_stream stream = { .input = is_bts ? linear : chain };
	struct ptrail_decoder *decoder;
	struct ptrail_export *export;
	struct ptrail_tail *tail;
	struct ptrail_block blocks[64];
	struct ptrail_batch batch;

	if (is_bts)
		MEASURE(DECODING, ptrail_decoder_init_bts, buffer, ptrail_decoder_size(0), &linear, &bts, &code, &decoder);
	else
		MEASURE(DECODING, ptrail_decoder_init, buffer, ptrail_decoder_size(0), &chain, &code, &decoder);
	while (MEASURE(DECODING, ptrail_decode, decoder, blocks, COUNT(blocks), &batch, 0))
		;
	written.size = 0;
	MEASURE(TAIL, ptrail_tail_init, other_buffer, sizeof(other_buffer), &options, &tail);
	MEASURE(TAIL, ptrail_tail_run, tail, decoder, 0);
	MEASURE(TAIL, ptrail_tail_report, tail, print_line, NULL);

	MEASURE(EXPORT, ptrail_export_init, buffer, ptrail_export_size(0), &output, &code, "stack.c", &export);
	MEASURE(EXPORT, ptrail_export_reason, export, &reason);
	if (is_bts)
		MEASURE(EXPORT, ptrail_export_stream_bts, export, &stream, &bts);
	else
		MEASURE(EXPORT, ptrail_export_stream, export, &stream);
	MEASURE(EXPORT, ptrail_export_run, export, 0);
	MEASURE(EXPORT, ptrail_export_deinit, export);
}

int main(void)
{
	bool over = false;

	load_sample();
	for (unsigned ring = 0; ring < RINGS; ring++) {
		record_sample(ring % 4 ? 20 : 300);
		for (unsigned flips = ring % 40; flips; flips--)
			((uint8_t *)ram)[RING + rand() % (20 * trace.size)] = rand();
		if (ring % 7 == 6)
			ram[TABLE / 8 + rand() % 3] ^= 1ull << rand() % 20;
		use(ring, false);

		record_sample_bts(ring % 4 ? 5 : 30);
		for (unsigned flips = ring % 40; flips; flips--)
			((uint8_t *)ram)[RING + rand() % (5 * records.size)] = rand();
		if (ring % 7 == 6)
			bts.area.maximum ^= 1ull << rand() % 16;
		use(ring, true);
	}
	for (size_t part = 0; part < COUNT(deepest); part++) {
		printf("  %sstack of %s, painted: %zu bytes in %s, limit %d\n",
		       deepest[part].bytes > LIMIT ? "FAILED: " : "", deepest[part].part,
		       deepest[part].bytes, deepest[part].call, LIMIT);
		over |= deepest[part].bytes > LIMIT;
	}
	return over;
}
