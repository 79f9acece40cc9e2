/* A small program and its trace, made with the library's encoder. It needs no C library. */
#include <intel-pt.h>

#define BASE 0x1000
#define ROUNDS 600

/* Four bytes that the tests rewrite come first. Then `call +3; jnz BASE; hlt; xchg ax, ax; ret`. */
#define LOOP_CODE {0x90, 0x90, 0x90, 0x90, 0xe8, 3, 0, 0, 0, 0x75, 0xf5, 0xf4, 0x66, 0x90, 0xc3}
#define INSTRUCTIONS_PER_ROUND 8

static inline int put(struct pt_encoder *encoder, enum pt_packet_type type, uint64_t value)
{
	struct pt_packet packet = {.type = type};
	if (type == ppt_mode)
		packet.payload.mode.bits.exec = pt_set_exec_mode(ptem_64bit);
	else if (type == ppt_tnt_8)
		packet.payload.tnt = (struct pt_packet_tnt){2, value};
	else if (type == ppt_tsc || type == ppt_pip)
		packet.payload.tsc.tsc = value;
	else
		packet.payload.ip = (struct pt_packet_ip){pt_ipc_sext_48, value};
	return pt_enc_next(encoder, &packet) < 0;
}

/*
 * Writes the trace over that of `config`, and says whether that failed. Each round has a time and one
 * TNT. After every hundredth, an interrupt leads through the next of three address spaces.
 */
static inline int write_loop(struct pt_config *config)
{
	struct pt_encoder *encoder = pt_alloc_encoder(config);
	uint64_t size = 0;
	int failed = put(encoder, ppt_psb, 0) || put(encoder, ppt_mode, 0) ||
		     put(encoder, ppt_psbend, 0) || put(encoder, ppt_tip_pge, BASE);
	for (int round = 1; round <= ROUNDS; round++) {
		failed |= put(encoder, ppt_tsc, round) || put(encoder, ppt_tnt_8, 3);
		if (round % 100 == 0)
			failed |= put(encoder, ppt_fup, BASE) || put(encoder, ppt_tip_pgd, 0) ||
				  put(encoder, ppt_pip, (round / 100 % 3 + 1) << 12) ||
				  (round < ROUNDS && put(encoder, ppt_tip_pge, BASE));
	}
	failed |= pt_enc_get_offset(encoder, &size);
	config->end = config->begin + size;
	pt_free_encoder(encoder);
	return failed;
}
