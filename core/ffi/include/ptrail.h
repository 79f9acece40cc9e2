/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * ptrail: Intel Processor Trace and BTS for kernels, hypervisors and firmware. See docs/embedding-c.md.
 * This file is generated: PTRAIL_UPDATE=1 cargo test -p ptrail-ffi
 *
 * What holds for every function:
 *
 * - Nothing allocates, locks, waits or keeps global state. Different objects may be used at once,
 *   as when an NMI interrupts a decode. One object takes one call at a time.
 * - An object lives in the caller's buffer, which is aligned to 8 bytes and may hold anything. From
 *   init to deinit it must not be moved or touched.
 * - A null or misaligned pointer gives an error. Any other must be valid for its type and size.
 * - A structure that is passed in is copied. Begin with all zeros, which are the defaults.
 * - Strings are UTF-8, and only their first 1,024 bytes count.
 * - A budget limits the work of one call, in units of about one byte of trace. 0 is no limit. The
 *   results do not depend on how the work is sliced.
 * - A function that takes registers must run on the processor that it is about, and stay there.
 */

#ifndef PTRAIL_H
#define PTRAIL_H


#ifdef __KERNEL__
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

/** Stands for an address or a time that the trace does not give. */
#define PTRAIL_UNKNOWN (~(uint64_t)0)

#define PTRAIL_ALIGNED(bytes) __attribute__((__aligned__(bytes)))

/**
 * What a call answers. Errors are negative.
 */
enum ptrail_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * The work is done.
     */
    PTRAIL_STATUS_OK = 0,
    /**
     * The batch is full or the budget is spent. Call again.
     */
    PTRAIL_STATUS_MORE = 1,
    /**
     * The batch ends with an event. Call again.
     */
    PTRAIL_STATUS_EVENT = 2,
    /**
     * The batch ends with a gap in the history. Call again.
     */
    PTRAIL_STATUS_GAP = 3,
    /**
     * A pointer or a callback is null.
     */
    PTRAIL_STATUS_NULL = -1,
    /**
     * A pointer is not aligned.
     */
    PTRAIL_STATUS_MISALIGNED = -2,
    /**
     * A buffer is too small.
     */
    PTRAIL_STATUS_TOO_SMALL = -3,
    /**
     * A number is out of range.
     */
    PTRAIL_STATUS_INVALID = -4,
    /**
     * The handle did not come from the matching init, or has been through deinit.
     */
    PTRAIL_STATUS_NOT_INITIALIZED = -5,
    /**
     * The call needs another to come first.
     */
    PTRAIL_STATUS_OUT_OF_ORDER = -6,
    /**
     * The write callback failed.
     */
    PTRAIL_STATUS_WRITE_FAILED = -7,
    /**
     * The capture has reached its limit. It is sound, and can be finished.
     */
    PTRAIL_STATUS_FULL = -8,
    /**
     * The processor has no PT.
     */
    PTRAIL_STATUS_NO_PT = -9,
    /**
     * PT has another owner.
     */
    PTRAIL_STATUS_IN_USE = -10,
    /**
     * VMX is enabled, and this processor cannot trace in VMX operation.
     */
    PTRAIL_STATUS_VMX = -11,
    /**
     * The processor would refuse the control bits or the CR3 to match.
     */
    PTRAIL_STATUS_BAD_CONFIG = -12,
    /**
     * An address range is reversed or not canonical, or the processor has too few.
     */
    PTRAIL_STATUS_BAD_RANGE = -13,
    /**
     * The processor would refuse a region, a table or their number.
     */
    PTRAIL_STATUS_BAD_RING = -14,
    /**
     * The recording is not paused.
     */
    PTRAIL_STATUS_NOT_PAUSED = -15,
    /**
     * The hardware has ended the recording, at a stop or with an error.
     */
    PTRAIL_STATUS_HALTED = -16,
    /**
     * The header holds no recording, or none of this processor's.
     */
    PTRAIL_STATUS_NO_RECORDING = -17,
    /**
     * The header was overwritten, or has another version.
     */
    PTRAIL_STATUS_DAMAGED = -18,
    /**
     * The processor has no BTS.
     */
    PTRAIL_STATUS_NO_BTS = -19,
    /**
     * The debug store has another owner.
     */
    PTRAIL_STATUS_BTS_IN_USE = -20,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_status ptrail_status;
#else
typedef int32_t ptrail_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * How far a recording has come. In memory each value reads as four letters.
 */
enum ptrail_phase
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * It has not been started, or has been released.
     */
    PTRAIL_PHASE_IDLE = 0,
    /**
     * Tracing is on. In a dump, that is a processor that was never stopped.
     */
    PTRAIL_PHASE_RUNNING = 776885586,
    /**
     * Tracing is off until it is resumed.
     */
    PTRAIL_PHASE_PAUSED = 1398096208,
    /**
     * Tracing was stopped for a crash.
     */
    PTRAIL_PHASE_STOPPED = 1347376211,
    /**
     * Someone else reprogrammed PT, and it was left to them.
     */
    PTRAIL_PHASE_DISPLACED = 1414745932,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_phase ptrail_phase;
#else
typedef uint32_t ptrail_phase;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * What an instruction means to the trace. The values fit in four bits.
 */
enum ptrail_class
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Runs on into the next instruction and leaves no mark.
     */
    PTRAIL_CLASS_OTHER,
    /**
     * `MOV CR3, reg`: gives a PIP, and can switch tracing off.
     */
    PTRAIL_CLASS_MOV_CR3,
    /**
     * `VMPTRLD`: gives a VMCS packet.
     */
    PTRAIL_CLASS_VMPTRLD,
    /**
     * `PTWRITE`: gives a PTW packet.
     */
    PTRAIL_CLASS_PTWRITE,
    /**
     * A near jump with its target in the instruction.
     */
    PTRAIL_CLASS_JUMP,
    /**
     * A near call with its target in the instruction.
     */
    PTRAIL_CLASS_CALL,
    /**
     * `Jcc`, `LOOPcc` and `JrCXZ`: gives one TNT bit.
     */
    PTRAIL_CLASS_CONDITIONAL,
    /**
     * A near return: gives a TNT bit or a TIP.
     */
    PTRAIL_CLASS_RETURN,
    /**
     * A near jump through a register or memory, or `JMPABS`.
     */
    PTRAIL_CLASS_INDIRECT_JUMP,
    /**
     * A near call through a register or memory.
     */
    PTRAIL_CLASS_INDIRECT_CALL,
    /**
     * A far jump.
     */
    PTRAIL_CLASS_FAR_JUMP,
    /**
     * A far call, `SYSCALL`, `SYSENTER` or `VMCALL`.
     */
    PTRAIL_CLASS_FAR_CALL,
    /**
     * `INT n`, `INT3` or `INT1`. The trace shows it as an interrupt at its own address.
     */
    PTRAIL_CLASS_INTERRUPT,
    /**
     * A far return, `IRET`, `SYSRET`, `SYSEXIT`, `ERETS`, `ERETU` or `UIRET`.
     */
    PTRAIL_CLASS_FAR_RETURN,
    /**
     * `VMLAUNCH` or `VMRESUME`.
     */
    PTRAIL_CLASS_VM_ENTRY,
    /**
     * `UD0`, `UD1` or `UD2`. It always faults, so nothing can be inferred past it.
     */
    PTRAIL_CLASS_UNDEFINED,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_class ptrail_class;
#else
typedef uint8_t ptrail_class;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The kinds of event and of gap. Events of time, power, PEBS and Event Trace are left out.
 */
enum ptrail_cause
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Tracing came on at `ip`.
     */
    PTRAIL_CAUSE_ENABLED,
    /**
     * An instruction switched tracing off, on its way to `ip`.
     */
    PTRAIL_CAUSE_DISABLED,
    /**
     * An interrupt or a fault at `ip` went to `value`.
     */
    PTRAIL_CAUSE_INTERRUPT,
    /**
     * The same, and tracing went off.
     */
    PTRAIL_CAUSE_INTERRUPT_DISABLED,
    /**
     * Execution entered a stop range.
     */
    PTRAIL_CAUSE_STOP,
    /**
     * The code is now of `value` bits: 16, 32 or 64.
     */
    PTRAIL_CAUSE_MODE,
    /**
     * CR3 is now `value`, outside a guest.
     */
    PTRAIL_CAUSE_PAGING,
    /**
     * CR3 is now `value`, in a guest.
     */
    PTRAIL_CAUSE_GUEST_PAGING,
    /**
     * The VMCS is now `value`.
     */
    PTRAIL_CAUSE_VMCS,
    /**
     * A transaction was aborted.
     */
    PTRAIL_CAUSE_ABORTED,
    /**
     * `PTWRITE` wrote `value`.
     */
    PTRAIL_CAUSE_PTWRITE,
    /**
     * A gap: the processor dropped packets, and went on at `value`.
     */
    PTRAIL_CAUSE_OVERFLOW = 256,
    /**
     * A gap: the trace is overwritten, unreadable or damaged.
     */
    PTRAIL_CAUSE_BAD_TRACE,
    /**
     * A gap: the hardware stopped writing before execution ended.
     */
    PTRAIL_CAUSE_OUTPUT_STOPPED,
    /**
     * A gap: the hardware stopped writing with an error.
     */
    PTRAIL_CAUSE_OUTPUT_FAILED,
    /**
     * A gap: the code at `value` could not be read.
     */
    PTRAIL_CAUSE_MISSING_CODE,
    /**
     * A gap: the code is no instruction.
     */
    PTRAIL_CAUSE_INVALID_INSTRUCTION,
    /**
     * A gap: the code does not fit the trace, so it is probably not what ran. In BTS, `value` is the
     * source of the record that it does not lead to.
     */
    PTRAIL_CAUSE_MISMATCH,
    /**
     * A gap: the code loops without end although the trace goes on.
     */
    PTRAIL_CAUSE_ENDLESS_LOOP,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_cause ptrail_cause;
#else
typedef uint32_t ptrail_cause;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The size of BTS records, and the mode of their code.
 */
enum ptrail_bts_layout
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Records of 24 bytes, and 64-bit code.
     */
    PTRAIL_BTS_LAYOUT_WIDE,
    /**
     * Records of 12 bytes, and 32-bit code.
     */
    PTRAIL_BTS_LAYOUT_NARROW,
    /**
     * Records of 24 bytes. The code below 4 GiB is 32-bit, and any other is 64-bit.
     */
    PTRAIL_BTS_LAYOUT_COMPAT,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_bts_layout ptrail_bts_layout;
#else
typedef uint8_t ptrail_bts_layout;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The privilege levels that BTS records.
 */
enum ptrail_bts_levels
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * All of them.
     */
    PTRAIL_BTS_LEVELS_ALL,
    /**
     * Level 0.
     */
    PTRAIL_BTS_LEVELS_KERNEL,
    /**
     * Those above 0.
     */
    PTRAIL_BTS_LEVELS_USER,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_bts_levels ptrail_bts_levels;
#else
typedef uint8_t ptrail_bts_levels;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * What led to a capture.
 */
enum ptrail_trigger
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Someone asked for it.
     */
    PTRAIL_TRIGGER_REQUEST = 0,
    /**
     * A processor exception was fatal.
     */
    PTRAIL_TRIGGER_EXCEPTION = 3,
    /**
     * The software gave up.
     */
    PTRAIL_TRIGGER_PANIC = 4,
    /**
     * A watchdog fired.
     */
    PTRAIL_TRIGGER_WATCHDOG = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_trigger ptrail_trigger;
#else
typedef uint8_t ptrail_trigger;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * How finely a tail tells the flow.
 */
enum ptrail_unit
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Each taken branch.
     */
    PTRAIL_UNIT_BRANCHES,
    /**
     * Each block.
     */
    PTRAIL_UNIT_BLOCKS,
    /**
     * Each instruction.
     */
    PTRAIL_UNIT_INSTRUCTIONS,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_unit ptrail_unit;
#else
typedef uint8_t ptrail_unit;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * Whether a ring has been filled and begun again.
 */
enum ptrail_wrap
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * It has if anything but zeros follows the write position, which suits a zeroed ring. Flat
     * bytes with a write position of 0 are a plain trace.
     */
    PTRAIL_WRAP_UNKNOWN,
    /**
     * It has not.
     */
    PTRAIL_WRAP_NO,
    /**
     * It has.
     */
    PTRAIL_WRAP_YES,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ptrail_wrap ptrail_wrap;
#else
typedef uint8_t ptrail_wrap;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * Counts how often each edge was taken in one trace after another, with the cache kept.
 */
struct ptrail_coverage;

/**
 * Turns a trace and its code into blocks, events and gaps.
 */
struct ptrail_decoder;

/**
 * Writes a capture, each stream's newest trace first.
 */
struct ptrail_export;

/**
 * The last things that a processor did.
 */
struct ptrail_tail;

/**
 * CPUID leaves 0x14 and 0x15. The default is a processor without PT.
 */
struct ptrail_capabilities {
    /**
     * What can be traced.
     */
    uint32_t features;
    /**
     * Where the trace can go.
     */
    uint32_t output;
    /**
     * How many address ranges there are.
     */
    uint16_t address_ranges;
    /**
     * Bit `n` is set if `MTCFreq` may be `n`.
     */
    uint16_t mtc_frequencies;
    /**
     * Bit `n` is set if `CycThresh` may be `n`.
     */
    uint16_t cycle_thresholds;
    /**
     * Bit `n` is set if `PSBFreq` may be `n`.
     */
    uint16_t psb_frequencies;
    /**
     * The denominator of TSC / crystal, or zero if unknown.
     */
    uint32_t tsc_denominator;
    /**
     * The numerator of TSC / crystal, or zero if unknown.
     */
    uint32_t tsc_numerator;
    /**
     * The crystal's frequency, or zero if unknown.
     */
    uint32_t crystal_hz;
};

/**
 * A processor's display family, model and stepping. The default is no known processor.
 *
 * ```
 * use ptrail::cpu::{Errata, Model};
 *
 * let kaby_lake: Model = "6/0x9e/9".parse()?;
 * assert_eq!(kaby_lake, Model::from_signature(0x906e9));
 * assert!(kaby_lake.errata().contains(Errata::SKL014));
 * # Ok::<(), ptrail::cpu::ParseModelError>(())
 * ```
 */
struct ptrail_model {
    /**
     * The family, with the extended family added.
     */
    uint16_t family;
    /**
     * The model, with the extended model as its upper half.
     */
    uint8_t model;
    /**
     * The stepping. No erratum depends on it.
     */
    uint8_t stepping;
};

/**
 * All that a decoder needs besides memory. The registers are reliable only if they were read
 * after `TraceEn` was cleared.
 */
struct ptrail_state {
    /**
     * `RTIT_CTL`, as it was before the stop.
     */
    uint64_t control;
    /**
     * `RTIT_STATUS`.
     */
    uint64_t status;
    /**
     * `RTIT_OUTPUT_BASE`.
     */
    uint64_t output_base;
    /**
     * `RTIT_OUTPUT_MASK_PTRS`.
     */
    uint64_t output_mask_ptrs;
    /**
     * `RTIT_CR3_MATCH`.
     */
    uint64_t cr3_match;
    /**
     * `RTIT_ADDRn_A` and `RTIT_ADDRn_B`.
     */
    uint64_t address_ranges[4][2];
    /**
     * The ToPA table at whose first entry output began, or zero if unknown. No register keeps
     * it, and a chain that ends in STOP has no link back to it.
     */
    uint64_t first_table;
    /**
     * `MSR_PLATFORM_INFO`.
     */
    uint64_t platform_info;
    /**
     * CR3 at the stop.
     */
    uint64_t cr3;
    /**
     * The TSC at the stop.
     */
    uint64_t tsc;
    /**
     * CPUID leaves 0x14 and 0x15.
     */
    struct ptrail_capabilities capabilities;
    /**
     * CPUID leaf 1.
     */
    struct ptrail_model model;
};

/**
 * Physical memory.
 */
struct ptrail_memory {
    /**
     * Copies all `size` bytes, which lie in one 4 KiB page, and says whether that worked. The
     * address may come from a damaged table, so it must be checked.
     */
    bool (*read)(void *context, uint64_t address, uint8_t *buffer, size_t size);
    /**
     * For the callback.
     */
    void *context;
};

/**
 * A trace: the ToPA chain or single range that `state` points to if `memory.read` is set, and
 * otherwise `bytes`. The bytes are borrowed, and the rest is copied.
 */
struct ptrail_input {
    /**
     * The registers at the stop. With `bytes` it may be null, and gives only the errata, the
     * clocks, the filters and whether returns are compressed.
     */
    const struct ptrail_state *state;
    /**
     * The memory that the registers point to.
     */
    struct ptrail_memory memory;
    /**
     * A flat trace, or a flat ring.
     */
    const uint8_t *bytes;
    /**
     * How many bytes there are.
     */
    size_t size;
    /**
     * Where in `bytes` the next one would have gone.
     */
    size_t write_position;
    /**
     * A `ptrail_wrap`.
     */
    uint8_t wrap;
};

/**
 * The BTS fields of a debug store area. All are linear addresses.
 */
struct ptrail_bts_area {
    /**
     * Where the buffer begins.
     */
    uint64_t base;
    /**
     * Where the next record would have gone.
     */
    uint64_t index;
    /**
     * Where the buffer ends. What makes no whole record is not used.
     */
    uint64_t maximum;
};

/**
 * What makes a `ptrail_input` BTS. That input's `memory` takes linear addresses, and its `state`
 * is not used.
 */
struct ptrail_bts {
    /**
     * The ring, if the input's `memory.read` is set.
     */
    struct ptrail_bts_area area;
    /**
     * If only one privilege level was recorded, the first and the last address of its code.
     * Otherwise zeros.
     */
    uint64_t traced[2];
    /**
     * A `ptrail_bts_layout`.
     */
    uint8_t layout;
};

/**
 * The page tables and the guest under which code ran.
 */
struct ptrail_space {
    /**
     * The address bits of CR3, or `PTRAIL_UNKNOWN`.
     */
    uint64_t cr3;
    /**
     * The guest's VMCS, or `PTRAIL_UNKNOWN`.
     */
    uint64_t vmcs;
    /**
     * Whether a guest was running.
     */
    bool non_root;
};

/**
 * A function.
 */
struct ptrail_symbol {
    /**
     * Its first address.
     */
    uint64_t address;
    /**
     * Its size, or 0 if that is unknown.
     */
    uint64_t size;
    /**
     * Its name, which must last until the next lookup.
     */
    const char *name;
};

/**
 * The code that ran.
 */
struct ptrail_code {
    /**
     * Copies up to `size` bytes, which lie in one 4 KiB page, and returns how many that was: 0 if
     * they cannot be read. The address may be wild.
     */
    size_t (*read)(void *context,
                   const struct ptrail_space *space,
                   uint64_t address,
                   uint8_t *buffer,
                   size_t size);
    /**
     * Fills in the function that has `address`, and says whether there is one. It may be null.
     */
    bool (*find_symbol)(void *context,
                        const struct ptrail_space *space,
                        uint64_t address,
                        struct ptrail_symbol *symbol);
    /**
     * For the callbacks.
     */
    void *context;
    /**
     * Whether the code is the same under every CR3, as a kernel's is. It is then cached and
     * exported once.
     */
    bool ignore_cr3;
};

/**
 * One processor's debug store area. Zero it before its first use. Until it is released it must not
 * move, and it and the ring must be mapped in every address space, accessed and dirty.
 */
struct PTRAIL_ALIGNED(128) ptrail_bts_store {
    /**
     * For the processor and `ptrail_bts_read` alone.
     */
    uint32_t words[32];
};

/**
 * Another way to the registers, for paravirtual guests and for tests. Where a function takes null
 * in its place, or a member is null, the real instruction runs, which needs privilege level 0.
 */
struct ptrail_registers {
    /**
     * `CPUID`. It fills `out` with EAX, EBX, ECX and EDX.
     */
    void (*cpuid)(void *context, uint32_t leaf, uint32_t subleaf, uint32_t *out);
    /**
     * `RDMSR`.
     */
    uint64_t (*read_msr)(void *context, uint32_t msr);
    /**
     * `WRMSR`.
     */
    void (*write_msr)(void *context, uint32_t msr, uint64_t value);
    /**
     * Reads CR3.
     */
    uint64_t (*cr3)(void *context);
    /**
     * Reads CR4.
     */
    uint64_t (*cr4)(void *context);
    /**
     * For the callbacks.
     */
    void *context;
};

/**
 * A processor that has PT.
 */
struct ptrail_processor {
    /**
     * CPUID leaves 0x14 and 0x15.
     */
    struct ptrail_capabilities capabilities;
    /**
     * CPUID leaf 1.
     */
    struct ptrail_model model;
    /**
     * The width of a physical address.
     */
    uint8_t physical_bits;
    /**
     * The width of a linear address.
     */
    uint8_t linear_bits;
};

/**
 * What to trace, as the registers take it.
 */
struct ptrail_config {
    /**
     * `RTIT_CTL`. `TraceEn` and `ToPA` are set as needed, whatever they are here.
     */
    uint64_t control;
    /**
     * `RTIT_CR3_MATCH`, if `control` has the CR3 filter.
     */
    uint64_t cr3_match;
    /**
     * The first and the last address of each range that `control` uses.
     */
    uint64_t address_ranges[4][2];
};

/**
 * Physically contiguous memory for trace. The caller zeroes it, so that a reader can tell whether
 * the ring has wrapped.
 */
struct ptrail_region {
    /**
     * Its physical address, which is a multiple of its size.
     */
    uint64_t address;
    /**
     * A power of two from 4 KiB to 128 MiB.
     */
    uint32_t size;
};

/**
 * A page for a ToPA table. It must stay as it is for as long as the trace is wanted.
 */
struct ptrail_table {
    /**
     * Its physical address.
     */
    uint64_t address;
    /**
     * The page's 512 entries.
     */
    uint64_t *entries;
};

/**
 * One processor's recording, described in memory so that a dump or firmware can find it. Zero it
 * before its first use.
 */
struct PTRAIL_ALIGNED(256) ptrail_header {
    /**
     * For `ptrail_header_read` alone.
     */
    uint64_t words[32];
};

/**
 * What the caller says of a recording, for whoever finds its header.
 */
struct ptrail_label {
    /**
     * The same for the processors that record together, and greater for a later recording, as the
     * time of day is. It tells these headers from stale ones.
     */
    uint64_t session;
    /**
     * Page tables that map the traced code and outlive the recording, for when no stop saves a
     * CR3. Zero stands for the CR3 at the start.
     */
    uint64_t cr3;
    /**
     * The processor's number.
     */
    uint32_t cpu;
};

/**
 * The contents of a [`Header`](super::Header).
 */
struct ptrail_record {
    /**
     * What a decoder needs. Unless the phase [is flushed](Phase::is_flushed), the write position,
     * the status and the TSC are those of the start, and the CR3 is the label's.
     */
    struct ptrail_state state;
    /**
     * What the caller said of it.
     */
    struct ptrail_label label;
    /**
     * CR4 at the start.
     */
    uint64_t cr4;
    /**
     * How far it has come. It is never [`Phase::Idle`].
     */
    ptrail_phase phase;
};

/**
 * An edge and its count.
 */
struct ptrail_edge {
    /**
     * The address of the branch.
     */
    uint64_t from;
    /**
     * Where it went.
     */
    uint64_t to;
    /**
     * How often.
     */
    uint64_t hits;
};

/**
 * Where hits are counted: in `bitmap` if it is not null, and otherwise in `edges`. Either is
 * borrowed until the coverage ends, and may be read between calls.
 */
struct ptrail_counters {
    /**
     * A byte for each hash of an edge, in the manner of AFL. Hits are added to what is there, up to
     * 255, and the caller may also change it between calls.
     */
    uint8_t *bitmap;
    /**
     * A hash table of exact edges, which is filled to seven eighths. Those with no hits are free.
     */
    struct ptrail_edge *edges;
    /**
     * How many bytes or edges there are.
     */
    size_t size;
};

/**
 * What is missing from the counts.
 */
struct ptrail_missing {
    /**
     * The gaps in this trace so far.
     */
    uint64_t gaps;
    /**
     * The hits of edges for which the table had no room.
     */
    uint64_t left_out;
};

/**
 * Instructions that ran one after another. They can lead through direct jumps and calls.
 */
struct ptrail_block {
    /**
     * The address of the first instruction.
     */
    uint64_t ip;
    /**
     * The address of the last instruction.
     */
    uint64_t last_ip;
    /**
     * Where the last instruction went, or `PTRAIL_UNKNOWN`.
     */
    uint64_t next;
    /**
     * How many instructions there are.
     */
    uint32_t count;
    /**
     * The class of the last instruction.
     */
    ptrail_class last_class;
    /**
     * Whether the last instruction is a branch that is known to have been taken.
     */
    bool taken;
    /**
     * Whether it ran in a transaction, which may have been aborted later.
     */
    bool speculative;
    /**
     * Whether it follows only from the code or from a guess. No packet proves that it ran.
     */
    bool inferred;
};

/**
 * An event or a gap. What the trace does not say is `PTRAIL_UNKNOWN`.
 */
struct ptrail_notice {
    /**
     * What happened.
     */
    ptrail_cause cause;
    /**
     * Where. For a gap, the last address that the flow reached.
     */
    uint64_t ip;
    /**
     * See the cause.
     */
    uint64_t value;
    /**
     * The offset in the trace.
     */
    uint64_t offset;
    /**
     * How many bytes of trace a gap left unused.
     */
    uint64_t skipped;
    /**
     * The TSC.
     */
    uint64_t time;
};

/**
 * What one call of `ptrail_decode` delivered.
 */
struct ptrail_batch {
    /**
     * How many blocks.
     */
    size_t count;
    /**
     * What followed them. It is set only with `PTRAIL_STATUS_EVENT` and `PTRAIL_STATUS_GAP`.
     */
    struct ptrail_notice notice;
};

/**
 * Where a capture goes, and in what form.
 */
struct ptrail_output {
    /**
     * Takes all `size` bytes, and says whether that worked. On a console they are one whole line
     * with its line feed, and no NUL.
     */
    bool (*write)(void *context, const uint8_t *bytes, size_t size);
    /**
     * For the callback.
     */
    void *context;
    /**
     * The most bytes to write, or 0 for no limit.
     */
    uint64_t limit;
    /**
     * On a console, what tells this capture from others in the log. The low half of the TSC will do.
     */
    uint32_t dump;
    /**
     * Whether to write lines of text, and not a binary file.
     */
    bool console;
};

/**
 * Why a capture is made.
 */
struct ptrail_reason {
    /**
     * The words of whoever noticed, or null.
     */
    const char *message;
    /**
     * For an exception, the address of the faulting instruction.
     */
    uint64_t ip;
    /**
     * With `has_vector`, the exception's vector.
     */
    uint32_t vector;
    /**
     * The processor on which it happened, unless it is a request.
     */
    uint32_t cpu;
    /**
     * A `ptrail_trigger`.
     */
    uint8_t trigger;
    /**
     * Whether `vector` is known.
     */
    bool has_vector;
};

/**
 * One processor's part of a capture.
 */
struct ptrail_stream {
    /**
     * Its trace.
     */
    struct ptrail_input input;
    /**
     * The most bytes that it may take of the output, or 0 for all that is left.
     */
    uint64_t allowance;
    /**
     * The processor's number. No two streams may have the same.
     */
    uint32_t cpu;
    /**
     * Whether the processor never stopped tracing, so that its write position is unknown.
     */
    bool unflushed;
    /**
     * Whether software wrote the trace.
     */
    bool emulated;
};

/**
 * What a tail is to hold.
 */
struct ptrail_tail_options {
    /**
     * With `has_fault`, the address of the faulting instruction. The tail then ends with the last
     * fault or interrupt there, and leaves out the crash handler.
     */
    uint64_t fault;
    /**
     * About how many bytes of trace to search at most, or 0 for 1 MiB.
     */
    uint64_t limit;
    /**
     * Whether `fault` is given. It may well be address 0.
     */
    bool has_fault;
    /**
     * Whether to show each round of a loop, and not one round and a count.
     */
    bool unfolded;
    /**
     * A `ptrail_unit`.
     */
    uint8_t unit;
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Like `ptrail_decoder_init`, for BTS. The decoder then works as any other, and so does its tail.
 */
ptrail_status ptrail_decoder_init_bts(void *buffer,
                                      size_t size,
                                      const struct ptrail_input *input,
                                      const struct ptrail_bts *bts,
                                      const struct ptrail_code *code,
                                      struct ptrail_decoder **decoder);

/**
 * Starts to record this processor's `ptrail_bts_levels`, round and round, into the `size` zeroed
 * bytes at the linear address `ring`. It checks first, and after an error it has written nothing.
 */
ptrail_status ptrail_bts_start(struct ptrail_bts_store *store,
                               const struct ptrail_registers *registers,
                               uint64_t ring,
                               uint64_t size,
                               uint8_t levels);

/**
 * Stops recording. It waits for nothing, and may be called in NMI context and more than once.
 */
ptrail_status ptrail_bts_stop(struct ptrail_bts_store *store,
                              const struct ptrail_registers *registers);

/**
 * Stops, and takes the store from the processor. It and the ring may then be freed.
 */
ptrail_status ptrail_bts_release(struct ptrail_bts_store *store,
                                 const struct ptrail_registers *registers);

/**
 * Where a store's records are. Any processor may ask. `traced` is left zero.
 */
ptrail_status ptrail_bts_read(const struct ptrail_bts_store *store, struct ptrail_bts *bts);

/**
 * Asks CPUID whether there is PT, and what it can do.
 */
ptrail_status ptrail_probe(const struct ptrail_registers *registers,
                           struct ptrail_processor *processor);

/**
 * Whether a ring may have several regions. If not, it takes one contiguous piece of memory.
 */
bool ptrail_chains_regions(const struct ptrail_processor *processor);

/**
 * The configuration for a kernel: all branches at privilege level 0, the shortest PSB period, which
 * is about 2 KiB, and MTC packets if the processor has them.
 */
ptrail_status ptrail_config_kernel(const struct ptrail_processor *processor,
                                   struct ptrail_config *config);

/**
 * Traces only the code from `first` to `last`, and in the ranges of earlier calls.
 */
ptrail_status ptrail_config_filter(struct ptrail_config *config, uint64_t first, uint64_t last);

/**
 * How many tables a ring of so many regions takes.
 */
size_t ptrail_tables_needed(size_t regions);

/**
 * Fills the tables so that output runs through the zeroed regions in order, round and round, with
 * no interrupt. The ring begins at the first table.
 */
ptrail_status ptrail_build_ring(const struct ptrail_processor *processor,
                                const struct ptrail_region *regions,
                                size_t region_count,
                                const struct ptrail_table *tables,
                                size_t table_count);

/**
 * Starts to record this processor into the ring at the physical address `first_table`. It checks
 * first, and after an error it has written nothing.
 */
ptrail_status ptrail_start(struct ptrail_header *header,
                           const struct ptrail_registers *registers,
                           const struct ptrail_config *config,
                           uint64_t first_table,
                           const struct ptrail_label *label);

/**
 * Switches tracing off until `ptrail_resume`, and saves the write position.
 */
ptrail_status ptrail_pause(struct ptrail_header *header, const struct ptrail_registers *registers);

/**
 * Goes on after a pause. It writes all registers anew, so it also serves after a sleep state.
 */
ptrail_status ptrail_resume(struct ptrail_header *header, const struct ptrail_registers *registers);

/**
 * The stop for a crash. It waits for nothing, and may be called in NMI context, in the middle of
 * any other call, and any number of times: the first result is kept.
 */
ptrail_status ptrail_stop(struct ptrail_header *header, const struct ptrail_registers *registers);

/**
 * Turns a stop into a pause, so that a machine that has survived can resume.
 */
ptrail_status ptrail_rearm(struct ptrail_header *header);

/**
 * Stops, and erases the header. The ring's memory may then be freed.
 */
ptrail_status ptrail_release(struct ptrail_header *header,
                             const struct ptrail_registers *registers);

/**
 * What a header says. Any processor may ask.
 */
ptrail_status ptrail_header_read(const struct ptrail_header *header, struct ptrail_record *record);

/**
 * Completes the record of a processor that was never stopped from what its registers still hold,
 * as after a warm reset. Another processor's record gives `PTRAIL_STATUS_NO_RECORDING`.
 */
ptrail_status ptrail_recover(struct ptrail_record *record,
                             const struct ptrail_registers *registers,
                             const struct ptrail_memory *memory);

/**
 * The size of a buffer for a coverage that caches about `blocks` different blocks.
 */
size_t ptrail_coverage_size(size_t blocks);

/**
 * Builds a coverage in `buffer`, for `input` as its first trace. The settings in `input->state` hold
 * for all later ones. It is several times as fast if they say that returns are not compressed.
 */
ptrail_status ptrail_coverage_init(void *buffer,
                                   size_t size,
                                   const struct ptrail_input *input,
                                   const struct ptrail_code *code,
                                   const struct ptrail_counters *counters,
                                   struct ptrail_coverage **coverage);

/**
 * Ends a coverage. Its buffer and its counters are the caller's again.
 */
ptrail_status ptrail_coverage_deinit(struct ptrail_coverage *coverage);

/**
 * Counts the edges of the trace. The counters are complete with `PTRAIL_STATUS_OK`, and
 * `PTRAIL_STATUS_MORE` means that the budget is spent. `missing` may be null.
 */
ptrail_status ptrail_coverage_run(struct ptrail_coverage *coverage,
                                  struct ptrail_missing *missing,
                                  uint64_t budget);

/**
 * Starts on another trace of the same code. The counters go on from where they are.
 */
ptrail_status ptrail_coverage_restart(struct ptrail_coverage *coverage,
                                      const struct ptrail_input *input);

/**
 * Sets all counts to zero.
 */
ptrail_status ptrail_coverage_reset(struct ptrail_coverage *coverage);

/**
 * Forgets all cached code, because some has changed.
 */
ptrail_status ptrail_coverage_flush(struct ptrail_coverage *coverage);

/**
 * The size of a buffer for a decoder that caches about `blocks` different blocks. With 0 it is the
 * least that will do. The cache changes the speed and never the result.
 */
size_t ptrail_decoder_size(size_t blocks);

/**
 * Builds a decoder in `buffer`. All that it does not need becomes cache.
 */
ptrail_status ptrail_decoder_init(void *buffer,
                                  size_t size,
                                  const struct ptrail_input *input,
                                  const struct ptrail_code *code,
                                  struct ptrail_decoder **decoder);

/**
 * Ends a decoder. Its buffer is the caller's again.
 */
ptrail_status ptrail_decoder_deinit(struct ptrail_decoder *decoder);

/**
 * Goes back to the start of the trace, and keeps the cache.
 */
ptrail_status ptrail_decoder_rewind(struct ptrail_decoder *decoder);

/**
 * Decodes up to `capacity` blocks, as far as the next event or gap. Every status that is no error
 * may come with blocks, and `PTRAIL_STATUS_OK` means that they are the last.
 */
ptrail_status ptrail_decode(struct ptrail_decoder *decoder,
                            struct ptrail_block *blocks,
                            size_t capacity,
                            struct ptrail_batch *batch,
                            uint64_t budget);

/**
 * The size of a buffer for an export that caches about `blocks` different blocks. With 0 it is the
 * least that will do. A small one forgets what code it has written, and may write it again.
 */
size_t ptrail_export_size(size_t blocks);

/**
 * Builds an export in `buffer`, and writes the start of the capture, which names the `producer`.
 */
ptrail_status ptrail_export_init(void *buffer,
                                 size_t size,
                                 const struct ptrail_output *output,
                                 const struct ptrail_code *code,
                                 const char *producer,
                                 struct ptrail_export **exporter);

/**
 * Says why the capture is made. `ptrail tail` takes the faulting address from here.
 */
ptrail_status ptrail_export_reason(struct ptrail_export *exporter,
                                   const struct ptrail_reason *reason);

/**
 * How many more bytes the limit allows, to be shared among the streams. A bad handle gives 0.
 */
uint64_t ptrail_export_room(struct ptrail_export *exporter);

/**
 * Begins a stream, for `ptrail_export_run` to write. An unfinished one is given up.
 */
ptrail_status ptrail_export_stream(struct ptrail_export *exporter,
                                   const struct ptrail_stream *stream);

/**
 * Like `ptrail_export_stream`, for BTS.
 */
ptrail_status ptrail_export_stream_bts(struct ptrail_export *exporter,
                                       const struct ptrail_stream *stream,
                                       const struct ptrail_bts *bts);

/**
 * Writes the stream that was begun, until all of it is written or its allowance is used.
 */
ptrail_status ptrail_export_run(struct ptrail_export *exporter, uint64_t budget);

/**
 * Writes the end of the capture, for which room was kept, and ends the export. Its buffer is the
 * caller's again, even if the writing fails.
 */
ptrail_status ptrail_export_deinit(struct ptrail_export *exporter);

/**
 * A status as words, in a static string.
 */
const char *ptrail_status_text(int32_t status);

/**
 * The size of a buffer for a tail of so many entries.
 */
size_t ptrail_tail_size(size_t entries);

/**
 * Builds a tail in `buffer`, with as many entries as fit. `options` may be null.
 */
ptrail_status ptrail_tail_init(void *buffer,
                               size_t size,
                               const struct ptrail_tail_options *options,
                               struct ptrail_tail **tail);

/**
 * Ends a tail. Its buffer is the caller's again.
 */
ptrail_status ptrail_tail_deinit(struct ptrail_tail *tail);

/**
 * Finds the tail of the decoder's trace, wherever the decoder stood. After `PTRAIL_STATUS_MORE`,
 * call again with the same decoder, and do not use that in between.
 */
ptrail_status ptrail_tail_run(struct ptrail_tail *tail,
                              struct ptrail_decoder *decoder,
                              uint64_t budget);

/**
 * Gives each line of the report on a finished tail to `print`, with no line end, and cut at 511
 * bytes. The names come from the code of the decoder, which itself is no longer needed.
 */
ptrail_status ptrail_tail_report(struct ptrail_tail *tail,
                                 void (*print)(void *context, const char *line),
                                 void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PTRAIL_H */
