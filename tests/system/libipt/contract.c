/* What the API promises besides decoding. It passes with either library. */
#include "input.h"
#include "loop.h"
#include <pthread.h>

static uint8_t trace[ROUNDS * 10], loop[] = LOOP_CODE;
static struct section code = {.bytes = loop, .size = sizeof(loop)};
static struct pt_config config;

/* The configuration is checked and copied, whatever its size. Free and the rest take NULL. */
#define OWNERSHIP(alloc, free, kind)                                                   \
	{                                                                              \
		struct { struct pt_config known; uint64_t newer[4]; } copy = {config, {1, 2, 3, 4}}; \
		uint64_t offset;                                                       \
		REQUIRE(!alloc(NULL) && !kind##_get_config(NULL));                     \
		REQUIRE(kind##_get_offset(NULL, &offset) == -pte_invalid);             \
		free(NULL);                                                            \
		copy.known.end = copy.known.begin - 1;                                 \
		REQUIRE(!alloc(&copy.known));                                          \
		copy.known.end = config.end, copy.known.mtc_freq = 3;                  \
		size_t sizes[] = {16, 24, sizeof(config), sizeof(copy)};               \
		for (int index = 0; index < 4; index++) {                              \
			copy.known.size = sizes[index];                                \
			void *object = alloc(&copy.known);                             \
			const struct pt_config *kept = kind##_get_config(object);      \
			REQUIRE(!object == !index && kept != &copy.known);             \
			REQUIRE(!index || (kept->size == sizes[index > 1 ? 2 : 1] &&   \
					   kept->mtc_freq == (index > 1 ? 3 : 0)));    \
			free(object);                                                  \
		}                                                                      \
	}

static void ownership(void)
{
	OWNERSHIP(pt_alloc_encoder, pt_free_encoder, pt_enc)
	OWNERSHIP(pt_pkt_alloc_decoder, pt_pkt_free_decoder, pt_pkt)
	OWNERSHIP(pt_evt_alloc_decoder, pt_evt_free_decoder, pt_evt)
	OWNERSHIP(pt_qry_alloc_decoder, pt_qry_free_decoder, pt_qry)
	OWNERSHIP(pt_insn_alloc_decoder, pt_insn_free_decoder, pt_insn)
	OWNERSHIP(pt_blk_alloc_decoder, pt_blk_free_decoder, pt_blk)
	pt_image_free(NULL);
	pt_iscache_free(NULL);
}

/* A call with a short structure writes no further, and one with a long structure zeroes the rest. */
#define SIZES(next, decoder, type)                                                    \
	{                                                                             \
		union { struct type item; uint8_t bytes[sizeof(struct type) + 16]; } room; \
		memset(&room, 0xaa, sizeof(room));                                    \
		REQUIRE(next(decoder, &room.item, 8) >= 0);                           \
		REQUIRE(room.bytes[0] != 0xaa && room.bytes[8] == 0xaa);              \
		REQUIRE(next(decoder, &room.item, sizeof(room) - 1) >= 0);            \
		REQUIRE(!room.bytes[sizeof(room) - 2] && room.bytes[sizeof(room) - 1] == 0xaa); \
		REQUIRE(next(decoder, NULL, sizeof(room.item)) == -pte_invalid);      \
		REQUIRE(next(NULL, &room.item, sizeof(room.item)) == -pte_invalid);   \
	}

static void syncing_and_sizes(void)
{
	struct pt_packet_decoder *pkt = pt_pkt_alloc_decoder(&config);
	struct pt_event_decoder *evt = pt_evt_alloc_decoder(&config);
	struct pt_query_decoder *qry = pt_qry_alloc_decoder(&config);
	struct pt_insn_decoder *insn = pt_insn_alloc_decoder(&config);
	struct pt_block_decoder *blk = pt_blk_alloc_decoder(&config);
	union { struct pt_packet packet; struct pt_event event; struct pt_insn insn; struct pt_block block; } it;
	uint64_t value;
	uint32_t count;
	REQUIRE(pt_pkt_next(pkt, &it.packet, sizeof(it.packet)) == -pte_nosync);
	REQUIRE(pt_evt_next(evt, &it.event, sizeof(it.event)) == -pte_nosync);
	REQUIRE(pt_qry_indirect_branch(qry, &value) == -pte_nosync);
	REQUIRE(pt_insn_next(insn, &it.insn, sizeof(it.insn)) == -pte_no_enable);
	REQUIRE(pt_blk_next(blk, &it.block, sizeof(it.block)) == -pte_nosync);
	REQUIRE(pt_insn_get_offset(insn, &value) == -pte_nosync);
	REQUIRE(pt_blk_get_sync_offset(blk, &value) == -pte_nosync);
	REQUIRE(pt_insn_time(insn, &value, NULL, NULL) == -pte_no_time);
	REQUIRE(pt_insn_core_bus_ratio(insn, &count) == -pte_no_cbr);
	REQUIRE(pt_blk_sync_set(blk, 16) == -pte_nosync && pt_blk_sync_set(blk, 1 << 20) == -pte_eos);
	REQUIRE(pt_pkt_sync_set(pkt, 1 << 20) == -pte_eos);

	REQUIRE(!pt_pkt_sync_backward(pkt) && !pt_evt_sync_backward(evt));
	REQUIRE(pt_qry_sync_backward(qry, NULL) >= 0 && pt_qry_sync_backward(qry, NULL) == -pte_eos);
	REQUIRE(!pt_image_add_file(pt_insn_get_image(insn), code.file, 0, code.size, NULL, BASE));
	REQUIRE(!pt_blk_set_image(blk, pt_insn_get_image(insn)));
	REQUIRE(pt_insn_sync_forward(insn) == (pts_event_pending | pts_ip_suppressed));
	REQUIRE(pt_insn_next(insn, &it.insn, sizeof(it.insn)) == -pte_no_enable);
	while (pt_insn_event(insn, &it.event, sizeof(it.event)) > 0)
		continue;
	REQUIRE(pt_insn_event(insn, &it.event, sizeof(it.event)) == -pte_bad_query);
	REQUIRE(pt_blk_sync_set(blk, 0) >= 0);
	while (pt_blk_event(blk, &it.event, sizeof(it.event)) > 0)
		continue;
	SIZES(pt_pkt_next, pkt, pt_packet)
	SIZES(pt_evt_next, evt, pt_event)
	SIZES(pt_insn_next, insn, pt_insn)
	SIZES(pt_blk_next, blk, pt_block)
	struct pt_asid asid = {0, 0, 7};
	REQUIRE(!pt_blk_asid(blk, &asid, 16) && asid.size == 16 && asid.cr3 == pt_asid_no_cr3 && asid.vmcs == 7);

	pt_blk_free_decoder(blk), pt_insn_free_decoder(insn), pt_qry_free_decoder(qry);
	pt_evt_free_decoder(evt), pt_pkt_free_decoder(pkt);
}

static int take_unknown(struct pt_packet_unknown *unknown, const struct pt_config *from,
			const uint8_t *at, void *context)
{
	unknown->priv = context;
	return at == from->begin ? 3 : -pte_bad_opc;
}

static void packets(void)
{
	uint8_t bytes[] = {0x02, 0xff, 7, 0x02, 0xff};
	struct pt_config odd = {sizeof(odd), bytes, bytes + sizeof(bytes), .decode = {take_unknown, trace}};
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&odd);
	struct pt_encoder *encoder = pt_alloc_encoder(&odd);
	struct pt_packet packet;
	REQUIRE(!pt_pkt_sync_set(decoder, 0) && pt_pkt_next(decoder, &packet, sizeof(packet)) == 3);
	REQUIRE(packet.type == ppt_unknown && packet.payload.unknown.packet == bytes);
	REQUIRE(packet.payload.unknown.priv == trace);
	REQUIRE(pt_pkt_next(decoder, &packet, sizeof(packet)) == -pte_bad_opc);
	REQUIRE(pt_enc_next(encoder, &packet) == -pte_bad_opc);
	packet.type = ppt_psb;
	REQUIRE(pt_enc_next(encoder, &packet) == -pte_eos && bytes[1] == 0xff);
	REQUIRE(pt_enc_sync_set(encoder, 6) == -pte_eos);
	pt_free_encoder(encoder), pt_pkt_free_decoder(decoder);
}

/* The instructions up to the first error. */
static long count_instructions(struct pt_image *image)
{
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	struct pt_event event;
	struct pt_block block;
	long count = pt_blk_set_image(decoder, image);
	for (int status = pt_blk_sync_forward(decoder); status >= 0;) {
		if (status & pts_event_pending)
			status = pt_blk_event(decoder, &event, sizeof(event));
		else if ((status = pt_blk_next(decoder, &block, sizeof(block))) >= 0)
			count += block.ninsn;
	}
	pt_blk_free_decoder(decoder);
	return count;
}

static void images(void)
{
	struct pt_image *image = pt_image_alloc("first"), *copy = pt_image_alloc(NULL);
	struct pt_image_section_cache *cache = pt_iscache_alloc("cache");
	struct pt_asid one = {sizeof(one), 0x1000, pt_asid_no_vmcs}, two = {16, 0x2000, 0};
	uint8_t bytes[8];
	REQUIRE(!strcmp(pt_image_name(image), "first") && !pt_image_name(copy));
	REQUIRE(!strcmp(pt_iscache_name(cache), "cache"));
	REQUIRE(pt_image_add_file(image, "/nonexistent", 0, 1, NULL, 0) == -pte_bad_file);
	REQUIRE(pt_image_add_file(image, code.file, code.size, 1, NULL, 0) == -pte_invalid);
	REQUIRE(pt_image_add_cached(image, cache, 1, NULL) == -pte_bad_image);

	REQUIRE(pt_iscache_add_file(cache, code.file, 0, code.size, BASE) == 1);
	REQUIRE(pt_iscache_add_file(cache, code.file, 0, code.size, 0) == 2);
	REQUIRE(pt_iscache_add_file(cache, code.file, 0, code.size, BASE) == 1);
	REQUIRE(pt_iscache_read(cache, bytes, 8, 1, BASE + 12) == 3 && bytes[2] == 0xc3);
	REQUIRE(pt_iscache_read(cache, bytes, 8, 1, BASE - 1) == -pte_nomap);

	/* The trace runs 100 rounds in no known address space, 100 in the second, and then in the third. */
	REQUIRE(!pt_image_add_cached(image, cache, 1, &one) && !pt_image_add_cached(image, cache, 1, &two));
	pt_iscache_free(cache);
	REQUIRE(count_instructions(image) == 200 * INSTRUCTIONS_PER_ROUND);
	REQUIRE(!pt_image_copy(copy, image) && pt_image_remove_by_asid(copy, &two) == 1);
	REQUIRE(count_instructions(copy) == 100 * INSTRUCTIONS_PER_ROUND);

	/* A section in the middle of another leaves both its ends. */
	REQUIRE(!pt_image_add_file(image, code.file, 0, code.size, NULL, BASE));
	REQUIRE(!pt_image_add_file(image, code.file, 0, 2, NULL, BASE + 1));
	REQUIRE(count_instructions(image) == ROUNDS * INSTRUCTIONS_PER_ROUND);
	REQUIRE(!pt_image_remove_by_filename(image, "other", NULL));
	REQUIRE(pt_image_remove_by_filename(image, code.file, NULL) == 3 && !count_instructions(image));
	pt_image_free(image), pt_image_free(copy);
}

static void *decode_with_cache(void *cache)
{
	for (int round = 0; round < 20; round++) {
		struct pt_image *image = pt_image_alloc(NULL);
		REQUIRE(pt_iscache_add_file(cache, code.file, 0, code.size, (round + 2) * BASE) > 0);
		REQUIRE(!pt_image_add_cached(image, cache, pt_iscache_add_file(cache, code.file, 0, code.size, BASE), NULL));
		REQUIRE(count_instructions(image) == ROUNDS * INSTRUCTIONS_PER_ROUND);
		pt_image_free(image);
	}
	return NULL;
}

static void threads(void)
{
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	pthread_t all[4];
	for (int index = 0; index < 4; index++)
		REQUIRE(!pthread_create(&all[index], NULL, decode_with_cache, cache));
	for (int index = 0; index < 4; index++)
		pthread_join(all[index], NULL);
	REQUIRE(pt_iscache_add_file(cache, code.file, 0, code.size, 0) == 22);
	pt_iscache_free(cache);
}

/* It prints the error strings and the errata, to be compared. */
int main(void)
{
	pt_config_init(&config);
	config.begin = trace, config.end = trace + sizeof(trace);
	REQUIRE(!write_loop(&config));
	store(&code);
	ownership(), syncing_and_sizes(), packets(), images(), threads();
	free(code.file);

	struct pt_version version = pt_library_version();
	printf("%d.%d.%d\n", version.major, version.minor, version.patch);
	for (int error = -1; error < 30; error++)
		puts(pt_errstr(error));
	for (int model = 0; model < 20 * 256; model++) {
		struct pt_cpu cpu = {pcv_intel, model / 256, model % 256, 0};
		struct pt_errata errata;
		uint32_t bits;
		/* These are known from libipt 2.2 on. */
		if (cpu.family != 18 && model != 6 * 256 + 213 && !pt_cpu_errata(&errata, &cpu))
			memcpy(&bits, &errata, sizeof(bits)), printf("%x: %x\n", model, bits);
	}
	return 0;
}
