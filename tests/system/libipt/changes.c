/*
 * Changes the code under a running decoder in every way that the API allows, at places chosen by dice,
 * and prints what is decoded. libipt reads nothing ahead, so it says what is right.
 */
#include "input.h"
#include "loop.h"

/* The same four bytes as four, two or one instructions, and with a jump over two of them. */
static const uint8_t starts[4][4] = {
	{0x90, 0x90, 0x90, 0x90}, {0x66, 0x90, 0x66, 0x90}, {0x0f, 0x1f, 0x40, 0x90}, {0xeb, 0x02, 0x90, 0x90},
};
static struct section versions[4];
static struct pt_config config;
static unsigned dice = 1, current;

enum way { MEMORY, CONTEXT, KEPT, SPACE, SECTION, IMAGE, LATE, WAYS };

static unsigned roll(unsigned sides)
{
	dice = dice * 1103515245 + 12345;
	return (dice >> 16) % sides;
}

/* Without a context, the version is that of the address space. */
static int read_version(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip,
			void *context)
{
	const struct section *code = &versions[context ? *(unsigned *)context : asid->cr3 >> 12 & 3];
	if (ip - BASE >= code->size)
		return -pte_nomap;
	size = size < code->size - (ip - BASE) ? size : code->size - (ip - BASE);
	memcpy(buffer, code->bytes + (ip - BASE), size);
	return size;
}

static void add_version(struct pt_image *image, unsigned version)
{
	REQUIRE(!pt_image_add_file(image, versions[version].file, 0, UINT64_MAX, NULL, BASE));
}

/* Gives the image to use from now on. */
static struct pt_image *change(enum way way, struct pt_image *image, struct pt_image **others)
{
	static unsigned numbers[] = {0, 1, 2, 3};
	current = roll(4);
	switch (way) {
	case CONTEXT: pt_image_set_callback(image, read_version, &numbers[current]); break;
	case KEPT: pt_image_set_callback(image, read_version, &current); break;
	case SECTION: add_version(image, current); break;
	case IMAGE: return others[current];
	case LATE: pt_image_remove_by_asid(image, NULL); break;
	default: break;
	}
	return image;
}

/*
 * Changes come after one call in `rarity`, wherever all versions have an instruction boundary next.
 * `asks` adds requests for the offset and the time, which must change nothing.
 */
#define DECODE(name, kind, decoder_type, unit_type, may_change, print)                        \
	static void name(enum way way, unsigned rarity, int asks, struct pt_image **others)   \
	{                                                                                     \
		struct decoder_type *decoder = kind##_alloc_decoder(&config);                 \
		struct pt_image *image = kind##_get_image(decoder);                           \
		current = 0;                                                                  \
		if (way < SECTION)                                                            \
			pt_image_set_callback(image, read_version, way == SPACE ? NULL : &current); \
		int status = kind##_sync_forward(decoder);                                    \
		if (way >= SECTION)                                                           \
			add_version(image, 0);                                                \
		for (uint64_t offset = 0, before = 0, time; status >= 0; before = offset) {   \
			struct pt_event event;                                                \
			struct unit_type unit = {0};                                          \
			uint32_t lost;                                                        \
			if (status & pts_event_pending) {                                     \
				status = kind##_event(decoder, &event, sizeof(event));        \
				printf("event %d %d\n", event.type, status);                  \
				continue;                                                     \
			}                                                                     \
			status = kind##_next(decoder, &unit, sizeof(unit));                   \
			if (status == -pte_nomap && way == LATE) {                            \
				add_version(image, current), status = 0;                      \
				continue;                                                     \
			}                                                                     \
			print;                                                                \
			if (asks && may_change && !roll(rarity)) {                            \
				REQUIRE(!kind##_get_offset(decoder, &offset) && offset >= before); \
				if (!kind##_time(decoder, &time, &lost, &lost) && unit.iclass == ptic_cond_jump) \
					printf("time %" PRIu64 "\n", time);                   \
			}                                                                     \
			if (may_change && !roll(rarity))                                      \
				kind##_set_image(decoder, image = change(way, image, others)); \
		}                                                                             \
		REQUIRE(status == -pte_eos);                                                  \
		kind##_free_decoder(decoder);                                                 \
	}

/* From BASE + 2, every version still arrives at BASE + 4. */
DECODE(instructions, pt_insn, pt_insn_decoder, pt_insn,
       (unit.ip >= BASE + 4 || unit.ip + unit.size == BASE + 4 ||
	(unit.ip + unit.size == BASE + 2 && unit.iclass == ptic_other && way != LATE)),
       printf("insn %d %" PRIx64 " %d %d %x\n", status, unit.ip, unit.size, unit.iclass, unit.raw[0]))

/* Where else a block ends depends on libipt's cache. */
static void print_round(const struct pt_block *block, int status)
{
	static int count;
	count += block->ninsn;
	if (block->iclass == ptic_cond_jump)
		printf("round %d %d\n", status, count), count = 0;
}

DECODE(blocks, pt_blk, pt_block_decoder, pt_block, unit.iclass == ptic_cond_jump,
       print_round(&unit, status))

int main(void)
{
	static uint8_t trace[ROUNDS * 10];
	struct pt_image *others[4];
	pt_config_init(&config);
	config.begin = trace, config.end = trace + sizeof(trace);
	REQUIRE(!write_loop(&config));
	for (int index = 0; index < 4; index++) {
		static uint8_t code[4][40] = {LOOP_CODE, LOOP_CODE, LOOP_CODE, LOOP_CODE};
		memcpy(code[index], starts[index], 4);
		versions[index] = (struct section){.bytes = code[index], .size = sizeof(*code)};
		store(&versions[index]);
		add_version(others[index] = pt_image_alloc(NULL), index);
	}
	for (enum way way = 0; way < WAYS; way++) {
		if (way == KEPT)
			setenv("PTRAIL_KEEP_CODE", "1", 1);
		for (unsigned rarity = 2; rarity < 1000; rarity *= 15) {
			for (int asks = 0; asks < 2; asks++) {
				printf("way %d, rarity %u, asks %d\n", way, rarity, asks);
				instructions(way, rarity, asks, others);
				blocks(way, rarity, asks, others);
			}
		}
		if (way == SPACE)
			unsetenv("PTRAIL_KEEP_CODE");
	}
	for (int index = 0; index < 4; index++)
		pt_image_free(others[index]), free(versions[index].file);
	return 0;
}
