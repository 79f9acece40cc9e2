/* The machine's BTS, and the sample program's run as its records. It builds on machine.h. */

enum { DEBUGCTL = 0x1d9, DS_AREA = 0x600, SLOTS = 2 * PAGE / 24 };

static struct ptrail_bts_store store;
static struct ptrail_bts bts;
static struct file records;
static uint64_t debugctl, ds_area;

/* A processor in long mode. With a context it has no BTS. */
static void bts_cpuid(void *context, uint32_t leaf, uint32_t subleaf, uint32_t *out)
{
	out[0] = 0x80000008;
	out[1] = out[2] = 0;
	out[3] = leaf != 1 ? 1 << 29 : context ? 0 : 1 << 21;
}

static uint64_t bts_read_msr(void *context, uint32_t msr)
{
	return msr == DEBUGCTL ? debugctl : msr == DS_AREA ? ds_area : 1 << 10;
}

static void bts_write_msr(void *context, uint32_t msr, uint64_t value)
{
	*(msr == DEBUGCTL ? &debugctl : &ds_area) = value;
}

static const struct ptrail_registers bts_registers = { bts_cpuid, bts_read_msr, bts_write_msr };
static const struct ptrail_input linear = { .memory.read = read_ram };

/* Records the sample so many times into a ring of two pages, as the hardware would. */
static void record_sample_bts(size_t rounds)
{
	uint64_t *area;

	load(&records, "examples/sample/sample.bts");
	memset(ram, 0, sizeof(ram));
	GIVES(OK, ptrail_bts_start(&store, &bts_registers, RING, 2 * PAGE, PTRAIL_BTS_LEVELS_ALL));
	CHECK(debugctl == 0xc0 && ds_area == (uintptr_t)&store);
	area = (uint64_t *)ds_area;
	for (size_t at = 0; at < rounds * records.size; at += 24) {
		memcpy((uint8_t *)ram + area[1], records.bytes + at % records.size, 24);
		area[1] = area[1] + 48 > area[2] ? area[0] : area[1] + 24;
	}
	GIVES(OK, ptrail_bts_stop(&store, &bts_registers));
	CHECK(debugctl == 0);
	GIVES(OK, ptrail_bts_read(&store, &bts));
}
