/* Traces with their code and options, as build.bash prints them on standard input. */
#define _GNU_SOURCE
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition)                                                         \
	do {                                                                       \
		if (!(condition)) {                                                \
			fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
			exit(1);                                                   \
		}                                                                  \
	} while (0)

struct section {
	uint64_t address, offset, size;
	char *file;
	uint8_t *bytes;
	int temporary; /* the file's descriptor, if it was made for this section */
};

struct input {
	char name[100];
	struct pt_config config;
	int is_capture, no_sync, ticks, iflags, keep_tcal, end_on_call, end_on_jump, resync;
	struct section sections[512];
	int count;
	/* By page, a section that has all of it, as a program with much code would look it up. */
	const struct section *pages[4096];
};

/* An exact allocation, so that valgrind sees a read past the end. */
static inline uint8_t *from_hex(const char *text, uint64_t *size)
{
	*size = strlen(text) / 2;
	uint8_t *bytes = malloc(*size + !*size);
	for (uint64_t at = 0; at < *size; at++)
		bytes[at] = strtoul((char[]){text[2 * at], text[2 * at + 1], 0}, NULL, 16);
	return bytes;
}

/* A size of zero is that of the file. */
static inline uint8_t *from_file(const char *path, uint64_t offset, uint64_t *size)
{
	FILE *file = fopen(path, "rb");
	REQUIRE(file && !fseek(file, 0, SEEK_END));
	*size = *size ? *size : (uint64_t)ftell(file);
	uint8_t *bytes = malloc(*size);
	REQUIRE(!fseek(file, offset, SEEK_SET) && fread(bytes, 1, *size, file) == *size);
	fclose(file);
	return bytes;
}

/* Puts the section's bytes into a file of their own. */
static inline void store(struct section *section)
{
	section->temporary = memfd_create("code", 0);
	REQUIRE(write(section->temporary, section->bytes, section->size) == (ssize_t)section->size);
	REQUIRE(asprintf(&section->file, "/proc/self/fd/%d", section->temporary) > 0);
}

static inline void clear(struct input *input)
{
	for (struct section *it = input->sections; it < input->sections + input->count; it++) {
		free(it->file);
		free(it->bytes);
		if (it->temporary)
			close(it->temporary);
	}
	free(input->config.begin);
	memset(input, 0, sizeof(*input));
	pt_config_init(&input->config);
}

/* Reads the next input over the last, and says whether there was one. */
static inline int read_input(struct input *input)
{
	struct pt_config *config = &input->config;
	char *line = NULL, word[20];
	size_t room;
	clear(input);
	while (!config->begin && getline(&line, &room, stdin) > 0) {
		struct section *section = &input->sections[input->count];
		char *rest = line + strcspn(line, " \n");
		uint64_t size = 0;
		line[strcspn(line, "\n")] = 0;
		REQUIRE(sscanf(line, "%19s", word) == 1 && input->count < 511);
#define IS(text) !strcmp(word, text)
#define NUMBER strtoull(rest, &rest, 0)
		if (IS("name")) {
			snprintf(input->name, sizeof(input->name), "%s", rest + 1);
		} else if (IS("cpu")) {
			config->cpu.vendor = pcv_intel;
			config->cpu.family = NUMBER, config->cpu.model = NUMBER;
			pt_cpu_errata(&config->errata, &config->cpu);
		} else if (IS("clock")) {
			config->mtc_freq = NUMBER, config->nom_freq = NUMBER;
			config->cpuid_0x15_eax = NUMBER, config->cpuid_0x15_ebx = NUMBER;
		} else if (IS("filter")) {
			uint64_t index = NUMBER, use = NUMBER, first = NUMBER, last = NUMBER;
			config->addr_filter.config.addr_cfg |= use << 4 * index;
			memcpy((char *)&config->addr_filter + 8 + 16 * index, (uint64_t[]){first, last}, 16);
		} else if (IS("code")) {
			section->address = NUMBER;
			section->bytes = from_hex(rest + 1, &section->size);
			store(section);
			input->count++;
		} else if (IS("code_file")) {
			section->address = NUMBER, section->offset = NUMBER, section->size = NUMBER;
			section->file = strdup(rest + 1);
			section->bytes = from_file(section->file, section->offset, &section->size);
			for (uint64_t at = 0; at < section->size; at += 4096)
				input->pages[(section->address + at) / 4096 % 4096] = section;
			input->count++;
		} else if (IS("trace") || IS("trace_file")) {
			input->is_capture = IS("trace_file");
			config->begin = IS("trace") ? from_hex(rest + 1, &size) : from_file(rest + 1, 0, &size);
			config->end = config->begin + size;
		}
		input->no_sync |= IS("no_sync"), input->resync |= IS("resync_on_error");
		input->ticks |= IS("tick_events"), input->iflags |= IS("iflags_events");
		input->keep_tcal |= IS("keep_tcal_on_ovf");
		input->end_on_call |= IS("end_on_call"), input->end_on_jump |= IS("end_on_jump");
	}
	free(line);
	return config->begin != NULL;
}

/* A callback for an image. Later sections lie over earlier ones. */
static inline int read_code(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip,
			    void *context)
{
	const struct input *input = context;
	const struct section *section = input->pages[ip / 4096 % 4096];
	(void)asid;
	for (int index = input->count; !section || ip - section->address >= section->size;) {
		if (!index--)
			return -pte_nomap;
		section = &input->sections[index];
		if (section->address > ip && section->address - ip < size)
			size = section->address - ip;
	}
	if (size > section->size - (ip - section->address))
		size = section->size - (ip - section->address);
	memcpy(buffer, section->bytes + (ip - section->address), size);
	return size;
}

static inline void add_sections(struct pt_image *image, struct pt_image_section_cache *cache,
				const struct input *input)
{
	for (const struct section *it = input->sections; it < input->sections + input->count; it++) {
		if (!it->size)
			continue;
		int isid = pt_iscache_add_file(cache, it->file, it->offset, it->size, it->address);
		REQUIRE(isid > 0 && !pt_image_add_cached(image, cache, isid, NULL));
	}
}
