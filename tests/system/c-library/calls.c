/* Uses each part of ptrail.h, rightly and wrongly, and writes a console capture to standard output. */
#include "machine.h"

enum { INSTRUCTIONS = 110, ROUNDS = 300 };

static uint64_t observed[INSTRUCTIONS];
static struct ptrail_input flat;

static struct ptrail_decoder *open_decoder(const struct ptrail_input *input, size_t blocks)
{
	struct ptrail_decoder *decoder;

	memset(buffer, 0xa5, sizeof(buffer));
	GIVES(OK, ptrail_decoder_init(buffer, ptrail_decoder_size(blocks), input, &code, &decoder));
	return decoder;
}

/* Checks each block against the observed run, and returns how many runs there were. */
static size_t runs(struct ptrail_decoder *decoder, size_t capacity, uint64_t budget)
{
	struct ptrail_block blocks[65];
	struct ptrail_batch batch;
	size_t ran = 0, starts = 0;
	ptrail_status status;

	blocks[capacity].count = 0;
	do {
		status = ptrail_decode(decoder, blocks, capacity, &batch, budget);
		CHECK(status >= 0 && batch.count <= capacity && blocks[capacity].count == 0);
		for (struct ptrail_block *block = blocks; block < blocks + batch.count; block++) {
			CHECK(block->ip == observed[ran % INSTRUCTIONS]);
			ran += block->count;
			CHECK(block->last_ip == observed[(ran - 1) % INSTRUCTIONS]);
			CHECK(block->next == (ran % INSTRUCTIONS ? observed[ran % INSTRUCTIONS] : PTRAIL_UNKNOWN));
		}
		if (status == PTRAIL_STATUS_GAP)
			CHECK(ran == 0 && batch.notice.cause == PTRAIL_CAUSE_BAD_TRACE);
		if (status == PTRAIL_STATUS_EVENT && batch.notice.cause == PTRAIL_CAUSE_ENABLED)
			CHECK(batch.notice.ip == observed[0] && ran == starts++ * INSTRUCTIONS);
	} while (status != PTRAIL_STATUS_OK);
	CHECK(ran == starts * INSTRUCTIONS);
	return starts;
}

static void blocks_are_the_observed_ones(void)
{
	struct ptrail_decoder *decoder = open_decoder(&flat, 0);

	for (size_t capacity = 1; capacity <= 64; capacity++) {
		CHECK(runs(decoder, capacity, capacity % 3) == 1);
		GIVES(OK, ptrail_decoder_rewind(decoder));
	}
	record_sample(5);
	CHECK(runs(open_decoder(&chain, 100), 64, 0) == 5);
	record_sample(ROUNDS);
	CHECK(runs(open_decoder(&chain, 100), 7, 50) == 2 * PAGE / trace.size);
}

/* How often the observed run went from one address to another. */
static uint64_t observed_hits(const struct ptrail_edge *edge)
{
	uint64_t hits = 0;

	for (size_t at = 1; at < INSTRUCTIONS; at++)
		hits += observed[at - 1] == edge->from && observed[at] == edge->to;
	return hits;
}

static void coverage_counts_the_observed_edges(void)
{
	struct ptrail_edge edges[64];
	uint8_t bitmap[4096] = { 0 };
	const struct ptrail_counters exact = { .edges = edges, .size = COUNT(edges) };
	const struct ptrail_counters hashed = { .bitmap = bitmap, .size = sizeof(bitmap) };
	const struct ptrail_input nothing = { 0 };
	struct ptrail_coverage *coverage;
	struct ptrail_missing missing;
	uint64_t total = 0;

	GIVES(OK, ptrail_coverage_init(buffer, sizeof(buffer), &flat, &code, &exact, &coverage));
	GIVES(OK, ptrail_coverage_run(coverage, NULL, 0));
	GIVES(OK, ptrail_coverage_reset(coverage));
	for (int round = 0; round < 3; round++) {
		GIVES(NULL, ptrail_coverage_restart(coverage, &nothing));
		GIVES(OK, ptrail_coverage_restart(coverage, &flat));
		GIVES(MORE, ptrail_coverage_run(coverage, &missing, 1));
		GIVES(OK, ptrail_coverage_run(coverage, &missing, 0));
		CHECK(missing.gaps == 0 && missing.left_out == 0);
		GIVES(OK, ptrail_coverage_flush(coverage));
	}
	for (struct ptrail_edge *edge = edges; edge < edges + COUNT(edges); edge++) {
		CHECK(edge->hits == 3 * observed_hits(edge));
		total += edge->hits / 3;
	}
	CHECK(total > 10);
	GIVES(OK, ptrail_coverage_deinit(coverage));

	GIVES(TOO_SMALL, ptrail_coverage_init(buffer, ptrail_coverage_size(0) - 1, &flat, &code, &hashed, &coverage));
	GIVES(OK, ptrail_coverage_init(buffer, ptrail_coverage_size(0), &flat, &code, &hashed, &coverage));
	GIVES(OK, ptrail_coverage_run(coverage, NULL, 0));
	for (size_t at = 0; at < sizeof(bitmap); at++)
		total -= bitmap[at];
	CHECK(total == 0);
}

static size_t read_error(void *context, const struct ptrail_space *space, uint64_t address,
			 uint8_t *out, size_t size)
{
	return (size_t)-14;
}

static void unreadable_code_is_a_gap(void)
{
	const struct ptrail_code unreadable = { .read = read_error };
	struct ptrail_decoder *decoder;
	struct ptrail_block block;
	struct ptrail_batch batch;
	ptrail_status status;

	GIVES(OK, ptrail_decoder_init(buffer, sizeof(buffer), &flat, &unreadable, &decoder));
	while ((status = ptrail_decode(decoder, &block, 1, &batch, 0)) == PTRAIL_STATUS_EVENT)
		CHECK(batch.count == 0);
	GIVES(GAP, status);
	CHECK(batch.notice.cause == PTRAIL_CAUSE_MISSING_CODE && batch.notice.value == observed[0]);
}

static void the_report_has_names(void)
{
	const struct ptrail_tail_options options = { .unit = PTRAIL_UNIT_INSTRUCTIONS, .unfolded = true };
	struct ptrail_decoder *decoder = open_decoder(&chain, 0);
	struct ptrail_tail *tail;
	size_t calls = 1;

	GIVES(OK, ptrail_tail_init(other_buffer, ptrail_tail_size(5), &options, &tail));
	GIVES(OUT_OF_ORDER, ptrail_tail_report(tail, print_line, NULL));
	while (ptrail_tail_run(tail, decoder, 20) == PTRAIL_STATUS_MORE)
		calls++;
	GIVES(OK, ptrail_decoder_deinit(decoder));
	GIVES(NULL, ptrail_tail_report(tail, NULL, NULL));
	written.size = 0;
	GIVES(OK, ptrail_tail_report(tail, print_line, NULL));
	CHECK(calls > 1 && strstr((char *)written.bytes, "tail: 5 entries, oldest first\n"));
	CHECK(strstr((char *)written.bytes, "0x40015c _start+0x16"));
	GIVES(OK, ptrail_tail_deinit(tail));
}

static void bad_arguments_give_errors(void)
{
	const size_t least = ptrail_decoder_size(0);
	const struct ptrail_output output = { .write = write_bytes };
	struct ptrail_input input = flat;
	struct ptrail_decoder *decoder;
	struct ptrail_export *export;
	struct ptrail_tail *tail;
	struct ptrail_block block;
	struct ptrail_batch batch;
	void *odd = (char *)buffer + 4;

	GIVES(NULL, ptrail_decoder_init(NULL, least, &flat, &code, &decoder));
	GIVES(NULL, ptrail_decoder_init(buffer, least, NULL, &code, &decoder));
	GIVES(NULL, ptrail_decoder_init(buffer, least, &(struct ptrail_input){ 0 }, &code, &decoder));
	GIVES(NULL, ptrail_decoder_init(buffer, least, &flat, &(struct ptrail_code){ 0 }, &decoder));
	GIVES(NULL, ptrail_decoder_init(buffer, least, &flat, &code, NULL));
	GIVES(MISALIGNED, ptrail_decoder_init(odd, least, &flat, &code, &decoder));
	GIVES(TOO_SMALL, ptrail_decoder_init(buffer, least - 1, &flat, &code, &decoder));
	GIVES(INVALID, ptrail_decoder_init(buffer, ptrail_decoder_size(SIZE_MAX), &flat, &code, &decoder));
	input.wrap = 3;
	GIVES(INVALID, ptrail_decoder_init(buffer, least, &input, &code, &decoder));
	input.wrap = PTRAIL_WRAP_YES, input.write_position = input.size + 1;
	GIVES(INVALID, ptrail_decoder_init(buffer, least, &input, &code, &decoder));

	GIVES(NULL, ptrail_tail_init(NULL, ptrail_tail_size(1), NULL, &tail));
	GIVES(MISALIGNED, ptrail_tail_init(odd, ptrail_tail_size(1), NULL, &tail));
	GIVES(TOO_SMALL, ptrail_tail_init(buffer, ptrail_tail_size(1) - 1, NULL, &tail));
	GIVES(NULL, ptrail_export_init(NULL, sizeof(buffer), &output, &code, "", &export));
	GIVES(MISALIGNED, ptrail_export_init(odd, ptrail_export_size(0), &output, &code, "", &export));
	GIVES(TOO_SMALL, ptrail_export_init(buffer, ptrail_export_size(0) - 1, &output, &code, "", &export));
	written.size = sizeof(written.bytes);
	GIVES(WRITE_FAILED, ptrail_export_init(buffer, sizeof(buffer), &output, &code, "", &export));

	decoder = open_decoder(&flat, 0);
	GIVES(NULL, ptrail_decode(NULL, &block, 1, &batch, 0));
	GIVES(NULL, ptrail_decode(decoder, NULL, 1, &batch, 0));
	GIVES(MISALIGNED, ptrail_decode(decoder, odd, 1, &batch, 0));
	GIVES(TOO_SMALL, ptrail_decode(decoder, &block, 0, &batch, 0));
	GIVES(NOT_INITIALIZED, ptrail_tail_deinit((struct ptrail_tail *)decoder));
	GIVES(OK, ptrail_decoder_deinit(decoder));
	GIVES(NOT_INITIALIZED, ptrail_decode(decoder, &block, 1, &batch, 0));
	CHECK(!strcmp(ptrail_status_text(PTRAIL_STATUS_TOO_SMALL), "the buffer is too small"));
	CHECK(!strcmp(ptrail_status_text(99), "unknown status"));
}

static void the_registers_are_controlled(void)
{
	const struct ptrail_label label = { 0 };
	struct ptrail_registers absent = registers;
	struct ptrail_processor processor;
	struct ptrail_config config;
	struct ptrail_record found;

	absent.context = &absent;
	GIVES(NO_PT, ptrail_probe(&absent, &processor));
	GIVES(OK, ptrail_probe(&registers, &processor));
	CHECK(ptrail_chains_regions(&processor));
	GIVES(BAD_RING, ptrail_build_ring(&processor, NULL, 0, NULL, 0));
	GIVES(MISALIGNED, ptrail_stop((void *)(header.words + 1), &registers));

	GIVES(NOT_PAUSED, ptrail_resume(&header, &registers));
	GIVES(OK, ptrail_rearm(&header));
	GIVES(OK, ptrail_resume(&header, &registers));
	GIVES(OK, ptrail_config_kernel(&processor, &config));
	GIVES(IN_USE, ptrail_start(&header, &registers, &config, TABLE, &label));
	GIVES(OK, ptrail_header_read(&header, &found));
	GIVES(OK, ptrail_recover(&found, &registers, &chain.memory));
	CHECK(found.state.output_mask_ptrs == record.state.output_mask_ptrs);
	GIVES(OK, ptrail_pause(&header, &registers));
	GIVES(OK, ptrail_release(&header, &registers));
	GIVES(NO_RECORDING, ptrail_header_read(&header, &found));

	GIVES(OK, ptrail_config_filter(&config, 0x1000, 0x1fff));
	GIVES(OK, ptrail_config_filter(&config, 0x5000, 0x5fff));
	GIVES(OK, ptrail_start(&header, &registers, &config, TABLE, &label));
	CHECK(msrs[CTL] >> 32 == 0x11 && msrs[0x580] == 0x1000 && msrs[0x583] == 0x5fff);
	GIVES(OK, ptrail_release(&header, &registers));
	GIVES(OK, ptrail_config_filter(&config, 0x7000, 0x7fff));
	GIVES(BAD_RANGE, ptrail_start(&header, &registers, &config, TABLE, &label));
}

static void write_capture(void)
{
	const struct ptrail_output output = { .write = write_bytes, .console = true, .limit = 4000 };
	const struct ptrail_stream stream = { .input = chain, .cpu = 3, .emulated = true };
	const struct ptrail_reason reason = { .message = "a test", .trigger = PTRAIL_TRIGGER_PANIC, .cpu = 3 };
	struct ptrail_export *export;
	ptrail_status status;

	record_sample(2);
	written.size = 0;
	GIVES(OK, ptrail_export_init(buffer, ptrail_export_size(0), &output, &code, "calls.c", &export));
	GIVES(OK, ptrail_export_reason(export, &reason));
	CHECK(0 < ptrail_export_room(export) && ptrail_export_room(export) < output.limit - written.size);
	GIVES(OUT_OF_ORDER, ptrail_export_run(export, 0));
	GIVES(OK, ptrail_export_stream(export, &stream));
	while ((status = ptrail_export_run(export, 100)) == PTRAIL_STATUS_MORE)
		;
	GIVES(OK, status);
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
	flat = (struct ptrail_input){ .bytes = trace.bytes, .size = trace.size };

	blocks_are_the_observed_ones();
	coverage_counts_the_observed_edges();
	unreadable_code_is_a_gap();
	the_report_has_names();
	bad_arguments_give_errors();
	the_registers_are_controlled();
	write_capture();
}
