/*
 * The emulated PT registers for a 64-bit guest written in C. README.md describes the protocol.
 * Include this after a header that defines uint32_t and uint64_t. The context is not used.
 */
#ifndef EMULATED_PT_H
#define EMULATED_PT_H

enum { EMULATED_PT_CPUID = 1, EMULATED_PT_READ_MSR, EMULATED_PT_WRITE_MSR };

static inline uint64_t emulated_pt_call(uint64_t operation, uint64_t number, uint64_t value,
					uint64_t *rdx)
{
	*rdx = 0;
	/* The jump puts the marker at the start of a block, where QEMU's registers are up to date. */
	__asm__ volatile("jmp 1f\n1: nopl 0x4c525450(%%rax)"
			 : "+a"(value), "+d"(*rdx)
			 : "D"(operation), "c"(number)
			 : "memory");
	return value;
}

static inline void emulated_pt_cpuid(void *context, uint32_t leaf, uint32_t subleaf, uint32_t *out)
{
	uint64_t rdx, rax = emulated_pt_call(EMULATED_PT_CPUID, leaf, subleaf, &rdx);

	(void)context;
	out[0] = (uint32_t)rax;
	out[1] = (uint32_t)(rax >> 32);
	out[2] = (uint32_t)rdx;
	out[3] = (uint32_t)(rdx >> 32);
}

static inline uint64_t emulated_pt_read_msr(void *context, uint32_t msr)
{
	uint64_t rdx;

	(void)context;
	return emulated_pt_call(EMULATED_PT_READ_MSR, msr, 0, &rdx);
}

static inline void emulated_pt_write_msr(void *context, uint32_t msr, uint64_t value)
{
	uint64_t rdx;

	(void)context;
	emulated_pt_call(EMULATED_PT_WRITE_MSR, msr, value, &rdx);
}

/* CR3 and CR4 are the real ones. */
static inline uint64_t emulated_pt_cr3(void *context)
{
	uint64_t value;

	(void)context;
	__asm__ volatile("mov %%cr3, %0" : "=r"(value));
	return value;
}

static inline uint64_t emulated_pt_cr4(void *context)
{
	uint64_t value;

	(void)context;
	__asm__ volatile("mov %%cr4, %0" : "=r"(value));
	return value;
}

#endif
