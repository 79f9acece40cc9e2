/* What the C programs share: the sample program's code and trace, and a machine to hold them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptrail.h"

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define GIVES(status, call) CHECK((call) == PTRAIL_STATUS_##status)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { PAGE = 4096, LOAD_ADDRESS = 0x400000, TABLE = PAGE, RING = 2 * PAGE };
enum { CTL = 0x570, OUTPUT_MASK_PTRS = 0x561, TRACE_EN = 1 };

struct file {
	uint8_t bytes[1 << 20];
	size_t size;
};

static struct file program, trace, written;
static uint64_t ram[4 * PAGE / 8], msrs[0x600], buffer[1 << 13], other_buffer[1 << 13];
static struct ptrail_header header;
static struct ptrail_record record;

static void load(struct file *file, const char *path)
{
	FILE *stream = fopen(path, "rb");

	CHECK(stream);
	file->size = fread(file->bytes, 1, sizeof(file->bytes), stream);
	fclose(stream);
}

static size_t read_code(void *context, const struct ptrail_space *space, uint64_t address,
			uint8_t *out, size_t size)
{
	uint64_t offset = address - LOAD_ADDRESS;

	if (offset >= program.size)
		return 0;
	size = size < program.size - offset ? size : program.size - offset;
	memcpy(out, program.bytes + offset, size);
	return size;
}

static bool find_symbol(void *context, const struct ptrail_space *space, uint64_t address,
			struct ptrail_symbol *symbol)
{
	*symbol = (struct ptrail_symbol){ .address = 0x400146, .size = 0x18, .name = "_start" };
	return address - symbol->address < symbol->size;
}

static bool read_ram(void *context, uint64_t address, uint8_t *out, size_t size)
{
	return address <= sizeof(ram) - size && memcpy(out, (uint8_t *)ram + address, size);
}

static bool write_bytes(void *context, const uint8_t *bytes, size_t size)
{
	if (size >= sizeof(written.bytes) - written.size)
		return false;
	memcpy(written.bytes + written.size, bytes, size);
	written.bytes[written.size += size] = 0;
	return true;
}

static void print_line(void *context, const char *line)
{
	while (*line)
		written.bytes[written.size++] = *line++;
	written.bytes[written.size++] = '\n';
	written.bytes[written.size] = 0;
}

/* A processor with ToPA chains and two address ranges. With a context it has no PT. */
static void cpuid(void *context, uint32_t leaf, uint32_t subleaf, uint32_t *out)
{
	out[0] = leaf == 0 ? 0x14 : leaf == 0x14 ? 1 + subleaf : 0;
	out[1] = leaf == 7 && !context ? 1 << 25 : leaf == 0x14 && !subleaf ? 4 : 0;
	out[2] = leaf == 0x14 ? 3 : 0;
	out[3] = 0;
}

static uint64_t read_msr(void *context, uint32_t msr) { return msrs[msr]; }
static void write_msr(void *context, uint32_t msr, uint64_t value) { msrs[msr] = value; }
static uint64_t control_register(void *context) { return 0; }

static const struct ptrail_registers registers = {
	cpuid, read_msr, write_msr, control_register, control_register,
};
static const struct ptrail_code code = { .read = read_code, .find_symbol = find_symbol };
static const struct ptrail_input chain = { .state = &record.state, .memory.read = read_ram };

/* Records the sample so many times into a ring of two pages, as the hardware would. */
static inline void record_sample(size_t rounds)
{
	const struct ptrail_region regions[] = { { RING, PAGE }, { RING + PAGE, PAGE } };
	const struct ptrail_table table = { TABLE, ram + TABLE / 8 };
	const struct ptrail_label label = { .cpu = 3 };
	struct ptrail_processor processor;
	struct ptrail_config config;
	size_t size = rounds * trace.size;

	memset(ram, 0, sizeof(ram));
	GIVES(OK, ptrail_probe(&registers, &processor));
	GIVES(OK, ptrail_config_kernel(&processor, &config));
	GIVES(OK, ptrail_build_ring(&processor, regions, 2, &table, ptrail_tables_needed(2)));
	GIVES(OK, ptrail_start(&header, &registers, &config, TABLE, &label));
	CHECK(msrs[CTL] & TRACE_EN);
	for (size_t at = 0; at < size; at++)
		((uint8_t *)ram)[RING + at % (2 * PAGE)] = trace.bytes[at % trace.size];
	msrs[OUTPUT_MASK_PTRS] = size % PAGE << 32 | size / PAGE % 2 << 7 | 0x7f;
	GIVES(OK, ptrail_stop(&header, &registers));
	CHECK(!(msrs[CTL] & TRACE_EN));
	GIVES(OK, ptrail_header_read(&header, &record));
	CHECK(record.phase == PTRAIL_PHASE_STOPPED && record.label.cpu == 3);
}

static void load_sample(void)
{
	load(&program, "examples/sample/sample.elf");
	load(&trace, "examples/sample/sample.pt");
}
