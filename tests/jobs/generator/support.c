// Names, data and words that are the same in every run.
#include "support.h"

#include <stdarg.h>

_Thread_local unsigned lane_seed;

struct text text(const char *format, ...) {
    struct text result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.chars, sizeof result.chars, format, arguments);
    va_end(arguments);
    return result;
}

struct text fresh_name(void) {
    static _Thread_local int count;
    count++;
    return text("file-%d-%d", lane_number, count);
}

const char *same(bool is_same) {
    return is_same ? "same" : "CHANGED";
}

long outcome(long result) {
    return result < 0 ? -errno : result;
}

struct text describe(long outcome) {
    return outcome < 0 ? text("%s", strerrorname_np(-outcome)) : text("%ld", outcome);
}

// A lane's steps draw from one stream, so each one's data depends on all the steps before it.
int draw(int limit) {
    return rand_r(&lane_seed) % limit;
}

void fill(void *bytes, size_t size) {
    uint32_t state = draw(RAND_MAX);
    for (size_t i = 0; i < size; i++) {
        state = state * 1664525 + 1013904223;
        ((uint8_t *)bytes)[i] = state >> 24;
    }
}

// Makes one call, so that a short write shows.
long write_drawn(int descriptor, size_t size) {
    char *bytes = malloc(size);
    fill(bytes, size);
    long written = outcome(write(descriptor, bytes, size));
    free(bytes);
    return written;
}

static uint32_t extend_checksum(uint32_t sum, const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) sum = sum * 31 + bytes[i] + 1;
    return sum;
}

uint32_t checksum(const void *bytes, size_t size) {
    return extend_checksum(0, bytes, size);
}

struct text read_to_end(int descriptor) {
    uint8_t bytes[16384];
    uint32_t sum = 0;
    long total = 0;
    for (;;) {
        long count = outcome(read(descriptor, bytes, sizeof bytes));
        if (count <= 0) return text("%ld bytes with sum %08x, then %s", total, sum, describe(count).chars);
        sum = extend_checksum(sum, bytes, count);
        total += count;
    }
}
