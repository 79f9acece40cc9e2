/*
 * Prints all that each decoder says of each input, as lines of `INPUT DECODER WHAT VALUE...`. For a
 * capture it prints digests instead. It builds against libipt 2.0's header and later ones.
 *
 * It leaves out what docs/moving-from-libipt.md lists as different for every trace.
 */
#include "input.h"

#define NEW (LIBIPT_VERSION >= 0x201)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define SAY(what, ...) say(what, (int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))

static struct input input;
static struct pt_image_section_cache *cache;
static const char *decoder_name;
static uint64_t digest, lines;
static int verbose, hides_psb;

static void say(const char *what, const int64_t *values, size_t count)
{
	if (input.is_capture && !verbose) {
		digest += *what, lines++;
		for (size_t index = 0; index < count; index++)
			digest = ((digest << 23 | digest >> 41) ^ values[index]) * 0x9e3779b97f4a7c15;
		return;
	}
	printf("%s %s %s", input.name, decoder_name, what);
	for (size_t index = 0; index < count; index++)
		printf(values[index] < 0 && values[index] > -99 ? " %" PRId64 : " %" PRIx64, values[index]);
	putchar('\n');
}

static void run(const char *name, void (*decode)(void))
{
	decoder_name = name, digest = lines = hides_psb = 0;
	decode();
	if (lines)
		printf("%s %s digest %" PRIu64 " %" PRIx64 "\n", input.name, name, lines, digest);
}

/* ---- Packets ---- */

static void say_packet(const struct pt_packet *packet, int status, uint64_t offset)
{
#define P(member) packet->payload.member
#define PACKET(...) SAY("packet", offset, status, packet->type, packet->size, __VA_ARGS__); break
	switch ((int)packet->type) {
	case ppt_tnt_8: case ppt_tnt_64: PACKET(P(tnt).bit_size, P(tnt).payload);
	case ppt_fup: case ppt_tip: case ppt_tip_pge: case ppt_tip_pgd: PACKET(P(ip).ipc, P(ip).ip);
	case ppt_mode:
		if (P(mode).leaf == pt_mol_tsx) {
			PACKET(P(mode).leaf, P(mode).bits.tsx.intx, P(mode).bits.tsx.abrt);
		}
#if NEW
		SAY("iflag", P(mode).bits.exec.iflag);
#endif
		PACKET(P(mode).leaf, pt_get_exec_mode(&P(mode).bits.exec));
	case ppt_pip: PACKET(P(pip).cr3, P(pip).nr);
	case ppt_vmcs: PACKET(P(vmcs).base);
	case ppt_cbr: PACKET(P(cbr).ratio);
	case ppt_tsc: PACKET(P(tsc).tsc);
	case ppt_tma: PACKET(P(tma).ctc, P(tma).fc);
	case ppt_mtc: PACKET(P(mtc).ctc);
	case ppt_cyc: PACKET(P(cyc).value);
	case ppt_mnt: PACKET(P(mnt).payload);
	case ppt_exstop: PACKET(P(exstop).ip);
	case ppt_mwait: PACKET(P(mwait).hints, P(mwait).ext);
	case ppt_pwre: PACKET(P(pwre).state, P(pwre).sub_state, P(pwre).hw);
	case ppt_pwrx:
		PACKET(P(pwrx).last, P(pwrx).deepest, P(pwrx).interrupt, P(pwrx).store, P(pwrx).autonomous);
	case ppt_ptw: PACKET(P(ptw).payload, pt_ptw_size(P(ptw).plc), P(ptw).ip);
#if NEW
	case ppt_cfe: PACKET(P(cfe).type, P(cfe).vector, P(cfe).ip);
	case ppt_evd: PACKET(P(evd).type, P(evd).payload);
#endif
	default: PACKET(0);
	}
}

/* Each packet, and what the encoder makes of it. */
static void packets(void)
{
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&input.config);
	struct pt_config output = input.config;
	uint64_t offset, bytes[2];
	output.begin = (uint8_t *)bytes, output.end = output.begin + sizeof(bytes);
	struct pt_encoder *encoder = pt_alloc_encoder(&output);
	int status = input.no_sync ? pt_pkt_sync_set(decoder, 0) : pt_pkt_sync_forward(decoder);
	for (; status >= 0; status = pt_pkt_sync_forward(decoder)) {
		struct pt_packet packet;
		while (!pt_pkt_get_offset(decoder, &offset) &&
		       (status = pt_pkt_next(decoder, &packet, sizeof(packet))) >= 0) {
			say_packet(&packet, status, offset);
			bytes[0] = bytes[1] = pt_enc_sync_set(encoder, 0);
			status = pt_enc_next(encoder, &packet);
			SAY("encoded", status, bytes[0], bytes[1]);
		}
		SAY("error", status, offset);
	}
	SAY("end", status);
	pt_free_encoder(encoder);
	pt_pkt_free_decoder(decoder);
}

/* ---- Events ---- */

static void end_join(void);
static int has_said_event;

/*
 * libipt tells of a PSB+ before the instructions that lead up to it. The vectors show that, and in a
 * capture it is left out, along with the flag that announces events.
 */
#define FLAGS(status) (hides_psb && status > 0 ? status & ~pts_event_pending : status)

static void say_event(const struct pt_event *event)
{
	if (hides_psb && event->status_update && event->type == ptev_enabled)
		return;
	end_join();
	has_said_event = 1;
#define V(member) event->variant.member
#define IP(member) (event->ip_suppressed ? 0 : V(member).ip)
#define EVENT(...) \
	SAY("event", event->type, event->status_update, event->ip_suppressed, __VA_ARGS__); break
	switch ((int)event->type) {
	case ptev_enabled: EVENT(IP(enabled), V(enabled).resumed);
	case ptev_disabled: EVENT(IP(disabled));
	case ptev_async_disabled: EVENT(V(async_disabled).at, IP(async_disabled));
	case ptev_async_branch: EVENT(V(async_branch).from, V(async_branch).to);
	case ptev_paging: EVENT(V(paging).cr3, V(paging).non_root);
	case ptev_async_paging: EVENT(V(async_paging).cr3, V(async_paging).non_root, IP(async_paging));
	case ptev_overflow: EVENT(IP(overflow));
	case ptev_exec_mode: EVENT(V(exec_mode).mode, IP(exec_mode));
	case ptev_tsx: EVENT(IP(tsx), V(tsx).speculative, V(tsx).aborted);
	case ptev_vmcs: EVENT(V(vmcs).base);
	case ptev_async_vmcs: EVENT(V(async_vmcs).base, IP(async_vmcs));
	case ptev_exstop: EVENT(IP(exstop));
	case ptev_mwait: EVENT(IP(mwait), V(mwait).hints, V(mwait).ext);
	case ptev_pwre: EVENT(V(pwre).state, V(pwre).sub_state, V(pwre).hw);
	case ptev_pwrx:
		EVENT(V(pwrx).last, V(pwrx).deepest, V(pwrx).interrupt, V(pwrx).store, V(pwrx).autonomous);
	case ptev_ptwrite: EVENT(IP(ptwrite), V(ptwrite).size, V(ptwrite).payload);
	case ptev_tick: EVENT(IP(tick));
	case ptev_cbr: EVENT(V(cbr).ratio);
	case ptev_mnt: EVENT(V(mnt).payload);
#if NEW
	case ptev_tip: EVENT(IP(tip));
	case ptev_tnt: EVENT(V(tnt).bits, V(tnt).size);
	case ptev_iflags: EVENT(V(iflags).iflag, IP(iflags));
	case ptev_interrupt:
		EVENT(V(interrupt).has_cr2, V(interrupt).vector, V(interrupt).cr2, IP(interrupt));
	case ptev_iret: case ptev_smi: case ptev_init: case ptev_vmentry: case ptev_shutdown:
	case ptev_uiret: EVENT(IP(iret));
	case ptev_sipi: EVENT(V(sipi).vector);
	case ptev_vmexit:
		EVENT(V(vmexit).has_vector, V(vmexit).has_vmxr, V(vmexit).has_vmxq, V(vmexit).vector,
		      V(vmexit).vmxr, V(vmexit).vmxq, IP(vmexit));
	case ptev_uintr: EVENT(V(uintr).vector, IP(uintr));
#endif
	default: EVENT(0);
	}
	/* Between two MTCs the estimates differ by rounding. */
	if (event->has_tsc)
		SAY("at", input.is_capture && input.config.mtc_freq ? 0 : event->tsc);
}

/* What a PSB+ states comes out sorted by type, once something else follows. */
static struct pt_event stated[16];
static size_t stated_count;

static void end_statement(void)
{
	for (unsigned type = 0; stated_count && type < 64; type++)
		for (size_t index = 0; index < stated_count; index++)
			if (stated[index].type == type)
				say_event(&stated[index]);
	stated_count = 0;
}

static void take_event(const struct pt_event *event)
{
	if (!event->status_update || event->type <= ptev_disabled || stated_count == COUNT(stated))
		end_statement();
	if (event->status_update)
		stated[stated_count++] = *event;
	else
		say_event(event);
}

/* Takes the events that the status announces, and says the last status. */
#define DRAIN(fetch, decoder, status)                                          \
	if (status >= 0 && status & pts_event_pending) {                       \
		struct pt_event event;                                         \
		has_said_event = 0;                                            \
		do {                                                           \
			event.type = 63;                                       \
			status = fetch(decoder, &event, sizeof(event));        \
			if (event.type != 63)                                  \
				take_event(&event);                            \
			if (status >= 0 && !event.status_update)               \
				SAY("status", FLAGS(status));                  \
		} while (status >= 0 && status & pts_event_pending);           \
		end_statement();                                               \
		if (has_said_event || status < 0)                              \
			SAY("drained", status);                                \
	}

/* Runs the statement after each sync, until there is no more trace. */
#define FOR_EACH_SYNC(kind, ...)                                                        \
	for (uint64_t psb = 0; (status = kind##_sync_forward(decoder, ##__VA_ARGS__)) != -pte_eos; \
	     SAY("error", status))                                                      \
		if (kind##_get_sync_offset(decoder, &psb), SAY("sync", status, psb), status >= 0)

#if NEW
static void events(void)
{
	struct pt_config config = input.config;
	config.flags.variant.event.enable_iflags_events = input.iflags;
	config.flags.variant.event.keep_tcal_on_ovf = input.keep_tcal;
	struct pt_event_decoder *decoder = pt_evt_alloc_decoder(&config);
	struct pt_event event;
	int status;
	FOR_EACH_SYNC(pt_evt) {
		while ((status = pt_evt_next(decoder, &event, sizeof(event))) >= 0)
			take_event(&event);
		end_statement();
	}
	pt_evt_free_decoder(decoder);
}
#endif

static void queries(void)
{
	struct pt_query_decoder *decoder = pt_qry_alloc_decoder(&input.config);
	uint64_t ip = 0, time;
	uint32_t ratio = 0;
	int status, taken;
	FOR_EACH_SYNC(pt_qry, &ip) {
		SAY("start", status & pts_ip_suppressed ? 0 : ip);
		while (status >= 0) {
			DRAIN(pt_qry_event, decoder, status)
			if (status < 0)
				break;
			if ((status = pt_qry_cond_branch(decoder, &taken)) >= 0)
				SAY("outcome", status, taken);
			else if (status == -pte_bad_query && (status = pt_qry_indirect_branch(decoder, &ip)) >= 0)
				SAY("target", status, ip);
			if (status >= 0 && !pt_qry_time(decoder, &time, NULL, NULL) && !input.is_capture)
				SAY("time", time, pt_qry_core_bus_ratio(decoder, &ratio) ?: (int)ratio);
		}
	}
	pt_qry_free_decoder(decoder);
}

/* The PSBs from the newest back, and a sync to each and to the byte after. */
static void syncs(void)
{
	struct pt_packet_decoder *back = pt_pkt_alloc_decoder(&input.config);
	struct pt_query_decoder *query = pt_qry_alloc_decoder(&input.config);
	struct pt_insn_decoder *insn = pt_insn_alloc_decoder(&input.config);
	uint64_t psb, ip = 0;
	while (!pt_pkt_sync_backward(back) && !pt_pkt_get_sync_offset(back, &psb)) {
		int status = pt_qry_sync_set(query, &ip, psb);
		SAY("psb", psb, status, status & pts_ip_suppressed ? 0 : ip, pt_insn_sync_set(insn, psb),
		    pt_insn_sync_set(insn, psb + 1) < 0);
	}
	pt_insn_free_decoder(insn);
	pt_qry_free_decoder(query);
	pt_pkt_free_decoder(back);
}

/* ---- Instructions and blocks ---- */

static void set_code(struct pt_image *image, int by_callback)
{
	hides_psb = input.is_capture;
	if (by_callback)
		pt_image_set_callback(image, read_code, &input);
	else
		add_sections(image, cache, &input);
}

static void instructions_from(int by_callback)
{
	struct pt_config config = input.config;
	config.flags.variant.insn.enable_tick_events = input.ticks;
#if NEW
	config.flags.variant.insn.enable_iflags_events = input.iflags;
	config.flags.variant.insn.keep_tcal_on_ovf = input.keep_tcal;
#endif
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	int status;
	set_code(pt_insn_get_image(decoder), by_callback);
	FOR_EACH_SYNC(pt_insn) {
		/* libipt never leaves an endless loop. */
		for (long left = input.is_capture ? -1 : 200000; status >= 0 && left--;) {
			struct pt_insn insn = {0};
			struct pt_asid asid;
			uint64_t raw[2] = {0};
			int had_events = status & pts_event_pending;
			DRAIN(pt_insn_event, decoder, status)
			if (status < 0)
				break;
			if (had_events && has_said_event && !pt_insn_asid(decoder, &asid, sizeof(asid)))
				SAY("asid", asid.size, asid.cr3, asid.vmcs);
			status = pt_insn_next(decoder, &insn, sizeof(insn));
			if (insn.iclass == ptic_error) {
				SAY("nothing", status, insn.ip);
				continue;
			}
			memcpy(raw, insn.raw, insn.size);
			SAY("insn", FLAGS(status), insn.ip, insn.isid, insn.mode, insn.iclass, insn.size,
			    insn.speculative << 1 | insn.truncated, raw[0], raw[1]);
		}
	}
	pt_insn_free_decoder(decoder);
}

/* Blocks are joined up to a conditional branch, an event, an error or another section. */
static struct pt_block joined;
static uint64_t joined_count;

static void end_join(void)
{
	if (joined_count)
		SAY("block", joined.ip, joined.end_ip, joined_count, joined.isid, joined.mode,
		    joined.speculative, joined.truncated ? joined.size : 0, joined.truncated ? joined.raw[1] : 0);
	joined_count = 0;
}

static void join(struct pt_block block)
{
	if (!block.ninsn)
		return;
	if (block.isid != joined.isid || joined.truncated)
		end_join();
	block.ip = joined_count ? joined.ip : block.ip;
	joined = block, joined_count += block.ninsn;
	if (block.iclass == ptic_cond_jump || (input.end_on_call && block.iclass == ptic_call) ||
	    (input.end_on_jump && block.iclass == ptic_jump))
		end_join();
}

static void blocks_from(int by_callback)
{
	struct pt_config config = input.config;
	config.flags.variant.block.enable_tick_events = input.ticks;
	config.flags.variant.block.end_on_call = input.end_on_call;
	config.flags.variant.block.end_on_jump = input.end_on_jump;
#if NEW
	config.flags.variant.block.enable_iflags_events = input.iflags;
	config.flags.variant.block.keep_tcal_on_ovf = input.keep_tcal;
#endif
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	int status;
	set_code(pt_blk_get_image(decoder), by_callback);
	FOR_EACH_SYNC(pt_blk) {
		for (long left = 1000000; status >= 0 && (input.is_capture || left > 0);) {
			struct pt_block block = {0};
			DRAIN(pt_blk_event, decoder, status)
			if (status < 0)
				break;
			status = pt_blk_next(decoder, &block, sizeof(block));
			join(block);
			left -= 1 + block.ninsn;
		}
		end_join();
	}
	pt_blk_free_decoder(decoder);
}

static void instructions(void) { instructions_from(0); }
static void instructions_by_callback(void) { instructions_from(1); }
static void blocks(void) { blocks_from(0); }
static void blocks_by_callback(void) { blocks_from(1); }

/* With an argument, it prints captures in full. */
int main(int argc, char **argv)
{
	(void)argv, verbose = argc > 1;
	for (; read_input(&input); pt_iscache_free(cache)) {
		cache = pt_iscache_alloc(NULL);
		pt_iscache_set_limit(cache, UINT64_MAX);
		run("pkt", packets);
#if NEW
		run("evt", events);
#endif
		run("qry", queries);
		run("sync", syncs);
		run("insn", instructions);
		run("blk", blocks);
		if (input.config.end - input.config.begin < 1 << 20) {
			run("insn-callback", instructions_by_callback);
			run("blk-callback", blocks_by_callback);
		}
	}
	return 0;
}
