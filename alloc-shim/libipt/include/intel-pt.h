/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * ptrail's implementation of libipt's API. The names, values and layouts are those of libipt 2.1.2,
 * with the two resync functions of 2.2. docs/moving-from-libipt.md lists where results differ.
 *
 * What holds for every function:
 *
 * - A negative result is a negated enum pt_error_code. A null pointer gives -pte_invalid, unless the
 *   text allows one.
 * - An alloc function copies its configuration or name, and gives NULL if the configuration is bad
 *   or there is no memory. A free function accepts NULL.
 * - The trace is borrowed, and must stay as it is until the decoder is freed.
 * - A decoder must be synchronised before it decodes, and again after an error.
 * - A `size` is that of the caller's structure. No more is written, and any excess is zeroed.
 * - An object takes one call at a time, except a section cache, which any threads may share.
 */
#ifndef INTEL_PT_H
#define INTEL_PT_H

#include <stddef.h>
#include <stdint.h>
#if __STDC_HOSTED__
#include <string.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef pt_export
#define pt_export __attribute__((visibility("default")))
#endif

/* ---- Version ---- */

#define LIBIPT_VERSION_MAJOR 2
#define LIBIPT_VERSION_MINOR 1
#define LIBIPT_VERSION_PATCH 2
#define LIBIPT_VERSION ((LIBIPT_VERSION_MAJOR << 8) + LIBIPT_VERSION_MINOR)
/* Defined by this header and not by Intel's. It announces the ptrail_ and resync functions. */
#define LIBIPT_PTRAIL 1

struct pt_version {
	uint8_t major, minor;
	uint16_t patch;
	uint32_t build;
	const char *ext; /* "-ptrail-" and ptrail's own version */
};

pt_export struct pt_version pt_library_version(void);

/* ---- Errors and status ---- */

enum pt_error_code {
	pte_ok,
	pte_internal,
	pte_invalid,           /* an argument is wrong */
	pte_nosync,            /* the decoder is not synchronised, or there is no PSB at that offset */
	pte_bad_opc,           /* no packet begins with these bytes */
	pte_bad_packet,        /* a packet holds an impossible value */
	pte_bad_context,       /* a packet cannot follow those before it */
	pte_eos,               /* the trace has ended */
	pte_bad_query,         /* the trace has something other than what was asked for or the code needs */
	pte_nomem,
	pte_bad_config,
	pte_noip,
	pte_ip_suppressed,
	pte_nomap,             /* the image has no code at the address */
	pte_bad_insn,          /* the code is no whole instruction */
	pte_no_time,           /* no TSC packet yet */
	pte_no_cbr,            /* no CBR packet yet */
	pte_bad_image,         /* the section cache has no such section */
	pte_bad_lock,          /* a callback has tried to move the decoder that called it */
	pte_not_supported,
	pte_retstack_empty,    /* a compressed return has no known call */
	pte_bad_retcomp,       /* a compressed return is marked as not taken */
	pte_bad_status_update, /* a PSB+ contradicts the trace before it */
	pte_no_enable,         /* an instruction was asked for while tracing is off */
	pte_event_ignored,
	pte_overflow,
	pte_bad_file,
	pte_bad_cpu
};

static inline enum pt_error_code pt_errcode(int status)
{
	return (enum pt_error_code)(status < 0 ? -status : 0);
}

/* A constant text for any code. */
pt_export const char *pt_errstr(enum pt_error_code code);

/* The bits of a result that is not negative, from the query, instruction and block decoders. */
enum pt_status_flag {
	pts_event_pending = 1, /* fetch events before anything else */
	pts_ip_suppressed = 2, /* tracing is off */
	pts_eos = 4            /* no packets are left: further instructions follow from the code alone */
};

/* ---- Configuration ---- */

enum pt_cpu_vendor { pcv_unknown, pcv_intel };

struct pt_cpu {
	enum pt_cpu_vendor vendor;
	uint16_t family;
	uint8_t model, stepping;
};

/* The workarounds to apply, under Intel's names. bdm70, apl11 and skl168 are always applied. */
struct pt_errata {
	uint32_t bdm70 : 1, bdm64 : 1, skd007 : 1, skd022 : 1, skd010 : 1, skl014 : 1, apl12 : 1,
		apl11 : 1, skl168 : 1, skz84 : 1;
	uint32_t reserved[15];
};

/* Sets those of a processor. For an unknown one it clears all and gives -pte_bad_cpu. */
pt_export int pt_cpu_errata(struct pt_errata *errata, const struct pt_cpu *cpu);

/*
 * Each kind of decoder reads its own member.
 *
 * end_on_call, end_on_jump  a direct call, or a direct jump, ends its block
 * enable_tick_events        a ptev_tick follows the first branch after time has moved
 * keep_tcal_on_ovf          the measured length of a cycle outlasts an overflow
 * enable_iflags_events      the interrupt flag is reported, which needs Event Trace
 */
struct pt_conf_flags {
	union {
		struct {
			uint32_t end_on_call : 1, enable_tick_events : 1, end_on_jump : 1,
				keep_tcal_on_ovf : 1, enable_iflags_events : 1;
		} block;
		struct {
			uint32_t enable_tick_events : 1, keep_tcal_on_ovf : 1, enable_iflags_events : 1;
		} insn;
		struct {
			uint32_t keep_tcal_on_ovf : 1, enable_iflags_events : 1;
		} query, event;
		uint32_t reserved[4];
	} variant;
};

/* The RTIT_ADDRn registers, and their fields of RTIT_CTL. Only skl014 needs them. */
struct pt_conf_addr_filter {
	union {
		uint64_t addr_cfg;
		struct {
			uint32_t addr0_cfg : 4, addr1_cfg : 4, addr2_cfg : 4, addr3_cfg : 4;
		} ctl;
	} config;
	uint64_t addr0_a, addr0_b, addr1_a, addr1_b, addr2_a, addr2_b, addr3_a, addr3_b;
	uint64_t reserved[8];
};

struct pt_packet_unknown;

struct pt_config {
	size_t size;          /* of this structure: fields beyond it count as zero */
	uint8_t *begin, *end; /* the trace */
	struct {
		/* Optional. Tells the packet decoder the size of an unknown packet, or an error. */
		int (*callback)(struct pt_packet_unknown *unknown, const struct pt_config *config,
				const uint8_t *pos, void *context);
		void *context;
	} decode;
	struct pt_cpu cpu;
	struct pt_errata errata;
	uint32_t cpuid_0x15_eax, cpuid_0x15_ebx; /* MTC packets need these and mtc_freq */
	uint8_t mtc_freq;                        /* RTIT_CTL.MTCFreq */
	uint8_t nom_freq;                        /* bits 15:8 of MSR_PLATFORM_INFO, for CYC packets */
	struct pt_conf_flags flags;
	struct pt_conf_addr_filter addr_filter;
};

static inline void pt_config_init(struct pt_config *config)
{
	__builtin_memset(config, 0, sizeof(struct pt_config));
	config->size = sizeof(struct pt_config);
}

/* ---- Packets, with the fields of the Intel manual ---- */

enum pt_packet_type {
	ppt_invalid, /* a TMA that erratum skz84 has spoiled */
	ppt_unknown, /* TRIG, BBP, BIP, BEP, or what the configuration's callback has taken */
	ppt_pad, ppt_psb, ppt_psbend, ppt_fup, ppt_tip, ppt_tip_pge, ppt_tip_pgd, ppt_tnt_8, ppt_tnt_64,
	ppt_mode, ppt_pip, ppt_vmcs, ppt_cbr, ppt_tsc, ppt_tma, ppt_mtc, ppt_cyc, ppt_stop, ppt_ovf,
	ppt_mnt, ppt_exstop, ppt_mwait, ppt_pwre, ppt_pwrx, ppt_ptw, ppt_cfe, ppt_evd
};

enum pt_ip_compression {
	pt_ipc_suppressed, pt_ipc_update_16, pt_ipc_update_32, pt_ipc_sext_48, pt_ipc_update_48,
	pt_ipc_full = 6
};

enum pt_exec_mode { ptem_unknown, ptem_16bit, ptem_32bit, ptem_64bit };

enum pt_mode_leaf { pt_mol_exec = 0, pt_mol_tsx = 0x20 };

enum pt_cfe_type {
	pt_cfe_intr = 1, pt_cfe_iret, pt_cfe_smi, pt_cfe_rsm, pt_cfe_sipi, pt_cfe_init, pt_cfe_vmentry,
	pt_cfe_vmexit, pt_cfe_vmexit_intr, pt_cfe_shutdown, pt_cfe_uintr = 12, pt_cfe_uiret
};

/* The vectors of the exceptions. */
enum pt_cfe_intr {
	pt_cfe_intr_de, pt_cfe_intr_db, pt_cfe_intr_nmi, pt_cfe_intr_bp, pt_cfe_intr_of, pt_cfe_intr_br,
	pt_cfe_intr_ud, pt_cfe_intr_nm, pt_cfe_intr_df, pt_cfe_intr_ts = 10, pt_cfe_intr_np,
	pt_cfe_intr_ss, pt_cfe_intr_gp, pt_cfe_intr_pf, pt_cfe_intr_mf = 16, pt_cfe_intr_ac,
	pt_cfe_intr_mc, pt_cfe_intr_xm, pt_cfe_intr_ve, pt_cfe_intr_cp
};

enum pt_evd_type { pt_evd_cr2, pt_evd_vmxq, pt_evd_vmxr };

/* A one-bit `ip` says that a FUP follows. Outcomes are the low bits, the oldest highest. */
struct pt_packet_tnt { uint8_t bit_size; uint64_t payload; };
struct pt_packet_ip { enum pt_ip_compression ipc; uint64_t ip; /* still compressed */ };
struct pt_packet_mode_exec { uint32_t csl : 1, csd : 1, iflag : 1; };
struct pt_packet_mode_tsx { uint32_t intx : 1, abrt : 1; };
struct pt_packet_mode {
	enum pt_mode_leaf leaf;
	union {
		struct pt_packet_mode_exec exec;
		struct pt_packet_mode_tsx tsx;
	} bits;
};
struct pt_packet_pip { uint64_t cr3; uint32_t nr : 1; };
struct pt_packet_tsc { uint64_t tsc; };
struct pt_packet_cbr { uint8_t ratio; };
struct pt_packet_tma { uint16_t ctc, fc; };
struct pt_packet_mtc { uint8_t ctc; };
struct pt_packet_cyc { uint64_t value; };
struct pt_packet_vmcs { uint64_t base; };
struct pt_packet_mnt { uint64_t payload; };
struct pt_packet_exstop { uint32_t ip : 1; };
struct pt_packet_mwait { uint32_t hints, ext; };
struct pt_packet_pwre { uint8_t state, sub_state; uint32_t hw : 1; };
struct pt_packet_pwrx { uint8_t last, deepest; uint32_t interrupt : 1, store : 1, autonomous : 1; };
struct pt_packet_ptw { uint64_t payload; uint8_t plc; uint32_t ip : 1; };
struct pt_packet_cfe { enum pt_cfe_type type; uint8_t vector; uint32_t ip : 1; };
struct pt_packet_evd { enum pt_evd_type type; uint64_t payload; };
struct pt_packet_unknown { const uint8_t *packet; void *priv; /* the callback's to set */ };

struct pt_packet {
	enum pt_packet_type type;
	uint8_t size;
	union {
		struct pt_packet_tnt tnt;
		struct pt_packet_ip ip; /* FUP and the three TIPs */
		struct pt_packet_mode mode;
		struct pt_packet_pip pip;
		struct pt_packet_tsc tsc;
		struct pt_packet_cbr cbr;
		struct pt_packet_tma tma;
		struct pt_packet_mtc mtc;
		struct pt_packet_cyc cyc;
		struct pt_packet_vmcs vmcs;
		struct pt_packet_mnt mnt;
		struct pt_packet_exstop exstop;
		struct pt_packet_mwait mwait;
		struct pt_packet_pwre pwre;
		struct pt_packet_pwrx pwrx;
		struct pt_packet_ptw ptw;
		struct pt_packet_cfe cfe;
		struct pt_packet_evd evd;
		struct pt_packet_unknown unknown;
	} payload;
};

static inline enum pt_exec_mode pt_get_exec_mode(const struct pt_packet_mode_exec *packet)
{
	static const enum pt_exec_mode modes[2][2] = {{ptem_16bit, ptem_32bit},
						      {ptem_64bit, ptem_unknown}};
	return modes[packet->csl][packet->csd];
}

static inline struct pt_packet_mode_exec pt_set_exec_mode(enum pt_exec_mode mode)
{
	struct pt_packet_mode_exec packet = {mode != ptem_16bit && mode != ptem_32bit,
					     mode != ptem_16bit && mode != ptem_64bit, 0};
	return packet;
}

/* The bytes of payload in a PTW packet. */
static inline int pt_ptw_size(uint8_t plc)
{
	return plc < 2 ? 4 << plc : plc < 4 ? -pte_bad_packet : -pte_internal;
}

/* ---- The encoder, which writes over the configuration's trace from its beginning ---- */

struct pt_encoder;

pt_export struct pt_encoder *pt_alloc_encoder(const struct pt_config *config);
pt_export void pt_free_encoder(struct pt_encoder *encoder);
pt_export const struct pt_config *pt_enc_get_config(const struct pt_encoder *encoder);
pt_export int pt_enc_sync_set(struct pt_encoder *encoder, uint64_t offset);
pt_export int pt_enc_get_offset(const struct pt_encoder *encoder, uint64_t *offset);
/* Gives the bytes written. A packet that does not fit gives -pte_eos, and nothing is written. */
pt_export int pt_enc_next(struct pt_encoder *encoder, const struct pt_packet *packet);

/*
 * ---- The packet decoder ----
 *
 * These are the same for all five decoders:
 *
 * sync_forward     moves to the next PSB, or at first to the oldest. -pte_eos if there is none
 * sync_backward    moves to the PSB before the position, or at first to the newest
 * sync_set         moves to the PSB at an offset. The packet decoder accepts any offset
 * get_offset       the offset of the first packet that the caller has not wholly had
 * get_sync_offset  the offset that the last sync went to
 * get_config       the decoder's copy of the configuration
 */

struct pt_packet_decoder;

pt_export struct pt_packet_decoder *pt_pkt_alloc_decoder(const struct pt_config *config);
pt_export void pt_pkt_free_decoder(struct pt_packet_decoder *decoder);
pt_export int pt_pkt_sync_forward(struct pt_packet_decoder *decoder);
pt_export int pt_pkt_sync_backward(struct pt_packet_decoder *decoder);
pt_export int pt_pkt_sync_set(struct pt_packet_decoder *decoder, uint64_t offset);
pt_export int pt_pkt_get_offset(const struct pt_packet_decoder *decoder, uint64_t *offset);
pt_export int pt_pkt_get_sync_offset(const struct pt_packet_decoder *decoder, uint64_t *offset);
pt_export const struct pt_config *pt_pkt_get_config(const struct pt_packet_decoder *decoder);
/* Gives the packet's size. After an error the position is as it was. */
pt_export int pt_pkt_next(struct pt_packet_decoder *decoder, struct pt_packet *packet, size_t size);

/* ---- Events ---- */

/* Each has the member of that name in the event's variant, but for ptev_stop. */
enum pt_event_type {
	ptev_enabled, ptev_disabled, ptev_async_disabled, ptev_async_branch, ptev_paging,
	ptev_async_paging, ptev_overflow, ptev_exec_mode, ptev_tsx, ptev_stop, ptev_vmcs, ptev_async_vmcs,
	ptev_exstop, ptev_mwait, ptev_pwre, ptev_pwrx, ptev_ptwrite, ptev_tick, ptev_cbr, ptev_mnt,
	ptev_tip, ptev_tnt, /* only from the event decoder */
	ptev_iflags, ptev_interrupt, ptev_iret, ptev_smi, ptev_rsm, ptev_sipi, ptev_init, ptev_vmentry,
	ptev_vmexit, ptev_shutdown, ptev_uintr, ptev_uiret
};

struct pt_event {
	enum pt_event_type type;
	uint32_t ip_suppressed : 1; /* the variant's `ip` is not known */
	uint32_t status_update : 1; /* a PSB+ states it, and it need not be a change */
	uint32_t has_tsc : 1;
	uint64_t tsc;
	uint32_t lost_mtc, lost_cyc; /* always zero */
	uint64_t reserved[2];
	union {
		/* Tracing comes on, `resumed` where it left off. */
		struct { uint64_t ip; uint32_t resumed : 1; } enabled;
		/* An instruction switches tracing off on its way to `ip`. */
		struct { uint64_t ip; } disabled;
		/* An interrupt or the like does, before the instruction `at`. */
		struct { uint64_t at, ip; } async_disabled;
		struct { uint64_t from, to; } async_branch;
		/* The address space changes by the last instruction, or else on reaching `ip`. */
		struct { uint64_t cr3; uint32_t non_root : 1; } paging;
		struct { uint64_t cr3; uint32_t non_root : 1; uint64_t ip; } async_paging;
		struct { uint64_t base; } vmcs;
		struct { uint64_t base, ip; } async_vmcs;
		/* Packets were lost, and tracing goes on at `ip`. */
		struct { uint64_t ip; } overflow;
		struct { enum pt_exec_mode mode; uint64_t ip; } exec_mode;
		struct { uint64_t ip; uint32_t speculative : 1, aborted : 1; } tsx;
		/* Power events. */
		struct { uint64_t ip; } exstop;
		struct { uint64_t ip; uint32_t hints, ext; } mwait;
		struct { uint8_t state, sub_state; uint32_t hw : 1; } pwre;
		struct { uint8_t last, deepest; uint32_t interrupt : 1, store : 1, autonomous : 1; } pwrx;

		struct { uint64_t ip; uint8_t size; uint64_t payload; } ptwrite;
		/* Time has moved, and the last branch went to `ip`. */
		struct { uint64_t ip; } tick;
		struct { uint16_t ratio; } cbr;
		struct { uint64_t payload; } mnt;
		struct { uint64_t ip; } tip;
		struct { uint64_t bits; uint8_t size; } tnt;
		/* Event Trace. */
		struct { uint32_t iflag : 1; uint64_t ip; } iflags;
		struct { uint32_t has_cr2 : 1; uint8_t vector; uint64_t cr2, ip; } interrupt;
		struct { uint64_t ip; } iret, smi, rsm, init, vmentry, shutdown, uiret;
		struct { uint8_t vector; } sipi;
		struct {
			uint32_t has_vector : 1, has_vmxr : 1, has_vmxq : 1;
			uint8_t vector;
			uint64_t vmxr, vmxq, ip;
		} vmexit;
		struct { uint8_t vector; uint64_t ip; } uintr;
	} variant;
};

/* ---- The event decoder, which needs no code ---- */

struct pt_event_decoder;

pt_export struct pt_event_decoder *pt_evt_alloc_decoder(const struct pt_config *config);
pt_export void pt_evt_free_decoder(struct pt_event_decoder *decoder);
pt_export int pt_evt_sync_forward(struct pt_event_decoder *decoder);
pt_export int pt_evt_sync_backward(struct pt_event_decoder *decoder);
pt_export int pt_evt_sync_set(struct pt_event_decoder *decoder, uint64_t offset);
pt_export int pt_evt_get_offset(const struct pt_event_decoder *decoder, uint64_t *offset);
pt_export int pt_evt_get_sync_offset(const struct pt_event_decoder *decoder, uint64_t *offset);
pt_export const struct pt_config *pt_evt_get_config(const struct pt_event_decoder *decoder);
pt_export int pt_evt_next(struct pt_event_decoder *decoder, struct pt_event *event, size_t size);

/* ---- The query decoder, for a caller that walks the code itself. Moves give status flags. ---- */

struct pt_query_decoder;

pt_export struct pt_query_decoder *pt_qry_alloc_decoder(const struct pt_config *config);
pt_export void pt_qry_free_decoder(struct pt_query_decoder *decoder);
/* `ip` may be NULL. It gets the address at the PSB, unless the status has pts_ip_suppressed. */
pt_export int pt_qry_sync_forward(struct pt_query_decoder *decoder, uint64_t *ip);
pt_export int pt_qry_sync_backward(struct pt_query_decoder *decoder, uint64_t *ip);
pt_export int pt_qry_sync_set(struct pt_query_decoder *decoder, uint64_t *ip, uint64_t offset);
pt_export int pt_qry_get_offset(const struct pt_query_decoder *decoder, uint64_t *offset);
pt_export int pt_qry_get_sync_offset(const struct pt_query_decoder *decoder, uint64_t *offset);
pt_export const struct pt_config *pt_qry_get_config(const struct pt_query_decoder *decoder);
/* These three give -pte_bad_query if something else is next. Then ask for that. */
pt_export int pt_qry_cond_branch(struct pt_query_decoder *decoder, int *taken);
pt_export int pt_qry_indirect_branch(struct pt_query_decoder *decoder, uint64_t *ip);
pt_export int pt_qry_event(struct pt_query_decoder *decoder, struct pt_event *event, size_t size);
/* As of the last answer. The two counts may be NULL. */
pt_export int pt_qry_time(struct pt_query_decoder *decoder, uint64_t *time, uint32_t *lost_mtc,
			  uint32_t *lost_cyc);
pt_export int pt_qry_core_bus_ratio(struct pt_query_decoder *decoder, uint32_t *cbr);

/* ---- Address spaces ---- */

/* A part that is not known matches any value. So does a NULL in place of the whole. */
struct pt_asid {
	size_t size;
	uint64_t cr3, vmcs;
};

static const uint64_t pt_asid_no_cr3 = ~0ull;
static const uint64_t pt_asid_no_vmcs = ~0ull;

static inline void pt_asid_init(struct pt_asid *asid)
{
	struct pt_asid any = {sizeof(any), pt_asid_no_cr3, pt_asid_no_vmcs};
	*asid = any;
}

/*
 * ---- The section cache ----
 *
 * A section is a range of a file at an address. It is cut off at the file's end, and the file is
 * mapped at once and must not change. A section lives until the last image that has it is freed.
 */

struct pt_image_section_cache;

/* A name may be NULL, here and for an image. */
pt_export struct pt_image_section_cache *pt_iscache_alloc(const char *name);
pt_export void pt_iscache_free(struct pt_image_section_cache *iscache);
pt_export const char *pt_iscache_name(const struct pt_image_section_cache *iscache);
/* Has no effect: the kernel decides which pages of a mapped file stay in memory. */
pt_export int pt_iscache_set_limit(struct pt_image_section_cache *iscache, uint64_t limit);
/* Gives the section's number, from 1. The same section keeps its number. Not freestanding. */
pt_export int pt_iscache_add_file(struct pt_image_section_cache *iscache, const char *filename,
				  uint64_t offset, uint64_t size, uint64_t vaddr);
/* Gives the bytes copied, which are at most 65,535. */
pt_export int pt_iscache_read(struct pt_image_section_cache *iscache, uint8_t *buffer,
			      uint64_t size, int isid, uint64_t vaddr);

/*
 * ---- Images ----
 *
 * An image may be changed between any two calls of a decoder, and the change holds from the next
 * instruction on. A new section replaces whatever it overlaps in a matching address space.
 */

struct pt_image;

pt_export struct pt_image *pt_image_alloc(const char *name);
pt_export void pt_image_free(struct pt_image *image);
pt_export const char *pt_image_name(const struct pt_image *image);
/* The section's number is zero. Not freestanding. */
pt_export int pt_image_add_file(struct pt_image *image, const char *filename, uint64_t offset,
				uint64_t size, const struct pt_asid *asid, uint64_t vaddr);
pt_export int pt_image_add_cached(struct pt_image *image, struct pt_image_section_cache *iscache,
				  int isid, const struct pt_asid *asid);
/* Adds the sections of `src`, and not its callback. */
pt_export int pt_image_copy(struct pt_image *image, const struct pt_image *src);
/* These two give the number of sections removed. */
pt_export int pt_image_remove_by_filename(struct pt_image *image, const char *filename,
					  const struct pt_asid *asid);
pt_export int pt_image_remove_by_asid(struct pt_image *image, const struct pt_asid *asid);

/* Copies up to `size` bytes of code and gives their number, or an error for the decoder to pass on. */
typedef int(read_memory_callback_t)(uint8_t *buffer, size_t size, const struct pt_asid *asid,
				    uint64_t ip, void *context);

/*
 * Sets where code comes from that no section has. NULL removes the callback.
 *
 * It is asked for each instruction by the call that delivers that instruction, so its code may change
 * between any two calls. Any call of the decoder may also ask it for code that lies ahead.
 */
pt_export int pt_image_set_callback(struct pt_image *image, read_memory_callback_t *callback,
				    void *context);

/*
 * With `keep` set, promises that the callback's code in each address space stays the same until the
 * image is next changed, be it only by setting the same callback again. Code is then read once.
 */
pt_export int ptrail_image_keep_code(struct pt_image *image, int keep);

/*
 * ---- The instruction decoder ----
 *
 * The functions that move it give status flags. These are the same for the block decoder:
 *
 * sync_*     the first one allocates the cache, and can give -pte_nomem
 * resync     moves to the next address in the trace without waiting for a PSB, as after an error
 * set_image  uses another image, or for NULL the decoder's own again, which is empty at first
 * next       after an error it has filled in what it knows. If that was for missing code, add the
 *            code and call again
 * event      fetches the event that pts_event_pending announces
 * time       as of the last branch or event. The two counts may be NULL
 * asid       as of the last event, and so is core_bus_ratio
 */

enum pt_insn_class {
	ptic_unknown, ptic_error = ptic_unknown, ptic_other,
	ptic_call, ptic_return, ptic_jump, ptic_cond_jump, /* near, direct or not */
	ptic_far_call, ptic_far_return, ptic_far_jump,     /* with system calls and VM entries */
	ptic_ptwrite,
	ptic_indirect /* never given: the exact class is always known */
};

enum { pt_max_insn_size = 15 };

struct pt_insn {
	uint64_t ip;
	int isid; /* the number of its section, or zero */
	enum pt_exec_mode mode;
	enum pt_insn_class iclass;
	uint8_t raw[pt_max_insn_size];
	uint8_t size;
	uint32_t speculative : 1; /* it ran in a transaction */
	uint32_t truncated : 1;   /* it runs past the end of its section. `raw` has all of it */
};

struct pt_insn_decoder;

pt_export struct pt_insn_decoder *pt_insn_alloc_decoder(const struct pt_config *config);
pt_export void pt_insn_free_decoder(struct pt_insn_decoder *decoder);
pt_export int pt_insn_sync_forward(struct pt_insn_decoder *decoder);
pt_export int pt_insn_sync_backward(struct pt_insn_decoder *decoder);
pt_export int pt_insn_sync_set(struct pt_insn_decoder *decoder, uint64_t offset);
pt_export int pt_insn_resync(struct pt_insn_decoder *decoder);
pt_export int pt_insn_get_offset(const struct pt_insn_decoder *decoder, uint64_t *offset);
pt_export int pt_insn_get_sync_offset(const struct pt_insn_decoder *decoder, uint64_t *offset);
pt_export const struct pt_config *pt_insn_get_config(const struct pt_insn_decoder *decoder);
pt_export struct pt_image *pt_insn_get_image(struct pt_insn_decoder *decoder);
pt_export int pt_insn_set_image(struct pt_insn_decoder *decoder, struct pt_image *image);
pt_export int pt_insn_next(struct pt_insn_decoder *decoder, struct pt_insn *insn, size_t size);
pt_export int pt_insn_event(struct pt_insn_decoder *decoder, struct pt_event *event, size_t size);
pt_export int pt_insn_time(struct pt_insn_decoder *decoder, uint64_t *time, uint32_t *lost_mtc,
			   uint32_t *lost_cyc);
pt_export int pt_insn_core_bus_ratio(struct pt_insn_decoder *decoder, uint32_t *cbr);
pt_export int pt_insn_asid(const struct pt_insn_decoder *decoder, struct pt_asid *asid, size_t size);

/* ---- The block decoder. A time or a ratio that it does not know is zero. ---- */

/* Instructions with one section number, which follow from the first one by the code alone. */
struct pt_block {
	uint64_t ip, end_ip; /* of the first and of the last instruction */
	int isid;
	enum pt_exec_mode mode;
	enum pt_insn_class iclass; /* of the last instruction */
	uint16_t ninsn;            /* zero if an event or an error comes first */
	uint8_t raw[pt_max_insn_size]; /* the last instruction, only if it is truncated */
	uint8_t size;
	uint32_t speculative : 1, truncated : 1;
};

struct pt_block_decoder;

pt_export struct pt_block_decoder *pt_blk_alloc_decoder(const struct pt_config *config);
pt_export void pt_blk_free_decoder(struct pt_block_decoder *decoder);
pt_export int pt_blk_sync_forward(struct pt_block_decoder *decoder);
pt_export int pt_blk_sync_backward(struct pt_block_decoder *decoder);
pt_export int pt_blk_sync_set(struct pt_block_decoder *decoder, uint64_t offset);
pt_export int pt_blk_resync(struct pt_block_decoder *decoder);
pt_export int pt_blk_get_offset(const struct pt_block_decoder *decoder, uint64_t *offset);
pt_export int pt_blk_get_sync_offset(const struct pt_block_decoder *decoder, uint64_t *offset);
pt_export const struct pt_config *pt_blk_get_config(const struct pt_block_decoder *decoder);
pt_export struct pt_image *pt_blk_get_image(struct pt_block_decoder *decoder);
pt_export int pt_blk_set_image(struct pt_block_decoder *decoder, struct pt_image *image);
pt_export int pt_blk_next(struct pt_block_decoder *decoder, struct pt_block *block, size_t size);
pt_export int pt_blk_event(struct pt_block_decoder *decoder, struct pt_event *event, size_t size);
pt_export int pt_blk_time(struct pt_block_decoder *decoder, uint64_t *time, uint32_t *lost_mtc,
			  uint32_t *lost_cyc);
pt_export int pt_blk_core_bus_ratio(struct pt_block_decoder *decoder, uint32_t *cbr);
pt_export int pt_blk_asid(const struct pt_block_decoder *decoder, struct pt_asid *asid, size_t size);

/* ---- Only in the freestanding build ---- */

/*
 * Hands over all the memory that the library will have, once and for good. Until then nothing can be
 * allocated. A second buffer, or one too small for the heap's own tables, gives -pte_invalid.
 * The heap takes a spin lock.
 */
pt_export int ptrail_heap_init(void *buffer, size_t size);
/* The bytes that are allocated now. */
pt_export size_t ptrail_heap_used(void);

#ifdef __cplusplus
}
#endif

#endif
