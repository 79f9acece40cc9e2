/*
 * Times every block of a capture through the C library, and prints the best cold and warm times in
 * milliseconds. Usage: blocks TRACE CODE INSTRUCTIONS < lines of ADDRESS OFFSET SIZE, in order.
 */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ptrail.h"

/* What a kernel's mitigations link to, with the retpoline in its full form. */
__asm__(".text\n"
        ".globl __x86_return_thunk, __x86_indirect_thunk_r11\n"
        "__x86_return_thunk: ret\n"
        "__x86_indirect_thunk_r11: call 1f; int3\n"
        "1: mov %r11, (%rsp); jmp __x86_return_thunk\n");

static struct section { uint64_t address, offset, size; } sections[1024];
static size_t section_count;
static const uint8_t *code;
static volatile uint64_t seen;

static uint8_t *load(const char *path, size_t *size)
{
    static const size_t most = 64 << 20;
    FILE *file = fopen(path, "rb");
    uint8_t *bytes = malloc(most);
    assert(file && bytes);
    *size = fread(bytes, 1, most, file);
    assert(feof(file));
    return bytes;
}

static int compare(const void *key, const void *element)
{
    const struct section *section = element;
    uint64_t address = *(const uint64_t *)key;
    return address < section->address ? -1 : address - section->address >= section->size;
}

static size_t read_code(void *context, const struct ptrail_space *space, uint64_t address,
                        uint8_t *buffer, size_t size)
{
    const struct section *in = bsearch(&address, sections, section_count, sizeof *in, compare);
    (void)context, (void)space;
    if (!in)
        return 0;
    uint64_t within = address - in->address;
    size = size < in->size - within ? size : in->size - within;
    memcpy(buffer, code + in->offset + within, size);
    return size;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static uint64_t count_instructions(struct ptrail_decoder *decoder)
{
    struct ptrail_block blocks[256];
    struct ptrail_batch batch;
    uint64_t count = 0, addresses = 0;
    ptrail_status status;
    do {
        status = ptrail_decode(decoder, blocks, 256, &batch, UINT64_MAX);
        assert(status >= 0);
        for (size_t i = 0; i < batch.count; i++) {
            count += blocks[i].inferred ? 0 : blocks[i].count;
            addresses ^= blocks[i].ip;
        }
    } while (status != PTRAIL_STATUS_OK);
    seen = addresses;
    return count;
}

int main(int argc, char **argv)
{
    static _Alignas(64) uint8_t arena[16 << 20];
    struct ptrail_input input = { .wrap = PTRAIL_WRAP_NO };
    struct ptrail_code image = { .read = read_code, .ignore_cr3 = true };
    double cold = 1e9, warm = 1e9;
    size_t size;

    assert(argc == 4);
    input.bytes = load(argv[1], &input.size);
    input.write_position = input.size;
    code = load(argv[2], &size);
    uint64_t expected = strtoull(argv[3], NULL, 10);
    for (struct section *next = sections;
         scanf("%" SCNx64 "%" SCNu64 "%" SCNu64, &next->address, &next->offset, &next->size) == 3;
         next++)
        assert(++section_count < 1024);

    for (double end = now() + 700; now() < end;) {
        struct ptrail_decoder *decoder;
        double start = now();
        assert(ptrail_decoder_init(arena, sizeof arena, &input, &image, &decoder) == 0);
        assert(count_instructions(decoder) == expected);
        double middle = now();
        assert(ptrail_decoder_rewind(decoder) == 0 && count_instructions(decoder) == expected);
        double stop = now();
        cold = middle - start < cold ? middle - start : cold;
        warm = stop - middle < warm ? stop - middle : warm;
        ptrail_decoder_deinit(decoder);
    }
    printf("%f %f\n", cold, warm);
}
