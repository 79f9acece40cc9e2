/* Records, decodes and exports BTS, and writes a console capture to standard output. */
#include "machine.h"

#include "bts.h"

enum { INSTRUCTIONS = 110 };

static uint64_t observed[INSTRUCTIONS];

static struct ptrail_decoder *open_decoder(const struct ptrail_input *input, size_t blocks)
{
	struct ptrail_decoder *decoder;

	memset(buffer, 0xa5, sizeof(buffer));
	GIVES(OK, ptrail_decoder_init_bts(buffer, ptrail_decoder_size(blocks), input, &bts, &code, &decoder));
	return decoder;
}

/* Checks each block of each whole run against the observed one, and returns how many there were. */
static size_t runs(struct ptrail_decoder *decoder, size_t capacity, uint64_t budget, size_t gaps)
{
	struct ptrail_block blocks[64];
	struct ptrail_batch batch;
	size_t ran = 0, starts = 0;
	ptrail_status status;

	do {
		status = ptrail_decode(decoder, blocks, capacity, &batch, budget);
		CHECK(status >= 0);
		for (struct ptrail_block *block = blocks; starts && block < blocks + batch.count; block++) {
			CHECK(block->ip == observed[ran % INSTRUCTIONS] && !block->inferred);
			ran += block->count;
			CHECK(block->last_ip == observed[(ran - 1) % INSTRUCTIONS]);
		}
		if (status == PTRAIL_STATUS_GAP)
			CHECK(gaps-- && ran == 0 && batch.notice.cause == PTRAIL_CAUSE_BAD_TRACE);
		if (status == PTRAIL_STATUS_EVENT && batch.notice.cause == PTRAIL_CAUSE_ENABLED)
			CHECK(batch.notice.ip == observed[0] && ran == starts++ * INSTRUCTIONS);
	} while (status != PTRAIL_STATUS_OK);
	CHECK(ran == starts * INSTRUCTIONS && gaps == 0);
	return starts;
}

static void blocks_are_the_observed_ones(void)
{
	struct ptrail_input flat = { .bytes = records.bytes };
	struct ptrail_decoder *decoder;

	record_sample_bts(3);
	CHECK(runs(open_decoder(&linear, 100), 64, 0, 0) == 3);
	record_sample_bts(100);
	CHECK(runs(open_decoder(&linear, 100), 7, 50, 1) == SLOTS / (records.size / 24));
	flat.size = records.size + 5;
	decoder = open_decoder(&flat, 0);
	for (size_t capacity = 1; capacity <= 64; capacity++) {
		CHECK(runs(decoder, capacity, capacity % 3, 0) == 1);
		GIVES(OK, ptrail_decoder_rewind(decoder));
	}
}

static void the_report_has_names(void)
{
	struct ptrail_tail *tail;

	GIVES(OK, ptrail_tail_init(other_buffer, ptrail_tail_size(8), NULL, &tail));
	GIVES(OK, ptrail_tail_run(tail, open_decoder(&linear, 10), 0));
	written.size = 0;
	GIVES(OK, ptrail_tail_report(tail, print_line, NULL));
	CHECK(strstr((char *)written.bytes, "_start+0x"));
}

static void bad_arguments_give_errors(void)
{
	const struct ptrail_input askew = { .bytes = records.bytes, .size = 48, .write_position = 12 };
	const struct ptrail_bts unknown = { .layout = 3 }, reversed = { .traced = { 2, 1 } };
	const size_t size = ptrail_decoder_size(0);
	struct ptrail_registers without = bts_registers;
	struct ptrail_decoder *decoder;

	GIVES(NULL, ptrail_decoder_init_bts(buffer, size, &linear, NULL, &code, &decoder));
	GIVES(INVALID, ptrail_decoder_init_bts(buffer, size, &linear, &unknown, &code, &decoder));
	GIVES(BAD_RANGE, ptrail_decoder_init_bts(buffer, size, &linear, &reversed, &code, &decoder));
	GIVES(INVALID, ptrail_decoder_init_bts(buffer, size, &askew, &bts, &code, &decoder));
	GIVES(TOO_SMALL, ptrail_decoder_init_bts(buffer, size - 1, &linear, &bts, &code, &decoder));

	GIVES(OK, ptrail_bts_release(&store, &bts_registers));
	GIVES(NO_RECORDING, ptrail_bts_stop(&store, &bts_registers));
	GIVES(NO_RECORDING, ptrail_bts_read(&store, &bts));
	GIVES(BAD_RING, ptrail_bts_start(&store, &bts_registers, RING, 23, 0));
	GIVES(BAD_CONFIG, ptrail_bts_start(&store, &bts_registers, RING, PAGE, PTRAIL_BTS_LEVELS_USER));
	without.context = &without;
	GIVES(NO_BTS, ptrail_bts_start(&store, &without, RING, PAGE, 0));
}

static void write_capture(void)
{
	const struct ptrail_output output = { .write = write_bytes, .console = true };
	const struct ptrail_stream stream = { .input = linear, .cpu = 3, .emulated = true };
	struct ptrail_export *export;

	record_sample_bts(2);
	written.size = 0;
	GIVES(OK, ptrail_export_init(buffer, ptrail_export_size(0), &output, &code, "bts.c", &export));
	GIVES(OK, ptrail_export_stream_bts(export, &stream, &bts));
	GIVES(OK, ptrail_export_run(export, 0));
	GIVES(OK, ptrail_export_deinit(export));
	fputs((char *)written.bytes, stdout);
}

int main(void)
{
	char *next = (char *)written.bytes;

	load_sample();
	load(&written, "examples/sample/observed.txt");
	for (size_t index = 0; index < INSTRUCTIONS; index++)
		observed[index] = strtoull(next, &next, 16);

	blocks_are_the_observed_ones();
	the_report_has_names();
	bad_arguments_give_errors();
	write_capture();
}
