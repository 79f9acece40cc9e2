/* What only ptrail's library offers. Standard input has the vectors that ask for a resync. */
#include "input.h"
#include "loop.h"

static struct input input;
static uint8_t trace[ROUNDS * 10], loop[40] = LOOP_CODE;
static long reads;
static uint64_t latest;

/* It asks its own decoder for the time, as a callback with code that changes would. */
static int read_loop(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *decoder)
{
	struct pt_insn insn;
	(void)asid, reads++;
	pt_insn_time(decoder, &latest, NULL, NULL);
	REQUIRE(pt_insn_next(decoder, &insn, sizeof(insn)) == -pte_bad_lock);
	memcpy(buffer, loop + (ip - BASE), size);
	return size;
}

static long count_instructions(struct pt_insn_decoder *decoder, int status, long most)
{
	struct pt_event event;
	struct pt_insn insn;
	long count = 0;
	while (status >= 0 && count < most) {
		if (status & pts_event_pending)
			status = pt_insn_event(decoder, &event, sizeof(event));
		else
			count += (status = pt_insn_next(decoder, &insn, sizeof(insn))) >= 0;
	}
	return count;
}

static void callbacks(void)
{
	const long all = ROUNDS * INSTRUCTIONS_PER_ROUND;
	struct pt_config config = {sizeof(config), trace, .end = trace + sizeof(trace)};
	REQUIRE(!write_loop(&config));
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	struct pt_image *image = pt_image_alloc(NULL);
	pt_image_set_callback(image, read_loop, decoder);
	pt_insn_set_image(decoder, image);
	REQUIRE(count_instructions(decoder, pt_insn_sync_set(decoder, 0), all + 1) == all);
	REQUIRE(reads >= all && latest == ROUNDS);

	reads = ptrail_image_keep_code(image, 1);
	REQUIRE(count_instructions(decoder, pt_insn_sync_set(decoder, 0), all + 1) == all);
	REQUIRE(reads < 100);

	/* With no error before it, a resync skips to the interrupt after the hundredth round. */
	REQUIRE(count_instructions(decoder, pt_insn_sync_set(decoder, 0), 10) == 10);
	REQUIRE(count_instructions(decoder, pt_insn_resync(decoder), all) == all - 100 * INSTRUCTIONS_PER_ROUND);

	/* libipt would not look at an image before the next instruction. */
	pt_image_free(image);
	REQUIRE(!count_instructions(decoder, pt_insn_sync_set(decoder, 0), 1));
	pt_insn_free_decoder(decoder);
}

/* A TNT, a TRIG, and a PEBS block whose item begins as that TNT does. The rest is padding. */
static void newer_packets(void)
{
	uint8_t bytes[40] = {0x04, 0xd9, 0, 1, 0x02, 0x63, 0x80, 0x04, 1, 2, 3, 4, 0x02, 0x33, 0x04};
	struct pt_config config = {sizeof(config), bytes, .end = bytes + sizeof(bytes)};
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	struct pt_packet packet;
	REQUIRE(!pt_pkt_sync_set(decoder, 0));
	for (const int *size = (const int[]){1, 3, 3, 5, 2, 1, 0}; *size; size++) {
		REQUIRE(pt_pkt_next(decoder, &packet, sizeof(packet)) == *size);
		REQUIRE(packet.type == (*size == 1 ? ppt_tnt_8 : ppt_unknown));
	}
	pt_pkt_free_decoder(decoder);
}

/* Prints the addresses of the instructions or blocks, and the errors. */
#define RESYNC(function, kind, decoder_type, unit_type, counts)                              \
	static void function(void)                                                           \
	{                                                                                    \
		struct pt_config config = input.config;                                      \
		config.flags.variant.function.enable_iflags_events = input.iflags;           \
		struct decoder_type *decoder = kind##_alloc_decoder(&config);                \
		pt_image_set_callback(kind##_get_image(decoder), read_code, &input);         \
		printf("%s " #function, input.name);                                         \
		for (int status = kind##_sync_forward(decoder); status != -pte_eos;) {       \
			struct pt_event event;                                               \
			struct unit_type unit;                                               \
			if (status < 0)                                                      \
				printf(" error"), status = kind##_resync(decoder);           \
			else if (status & pts_event_pending)                                 \
				status = kind##_event(decoder, &event, sizeof(event));       \
			else if (status & pts_eos)                                           \
				break;                                                       \
			else if (status = kind##_next(decoder, &unit, sizeof(unit)), counts) \
				printf(" %#" PRIx64, unit.ip);                               \
		}                                                                            \
		putchar('\n');                                                               \
		kind##_free_decoder(decoder);                                                \
	}

RESYNC(insn, pt_insn, pt_insn_decoder, pt_insn, unit.size)
RESYNC(block, pt_blk, pt_block_decoder, pt_block, unit.ninsn)

int main(void)
{
	REQUIRE(strstr(pt_library_version().ext, "ptrail"));
	callbacks(), newer_packets();
	while (read_input(&input))
		if (input.resync)
			insn(), block();
	return 0;
}
