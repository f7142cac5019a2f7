// Mappings: what they hold, and with whom they share it.
#include "support.h"

#include <sys/mman.h>

static int open_backing(enum backing backing, size_t size) {
    if (backing == ANONYMOUS) return -1;
    struct text name = fresh_name();
    int file = backing == MEMFD ? memfd_create(name.chars, 0) : create_file(name.chars);
    if (backing == DELETED_FILE) MUST(unlink(name.chars) == 0);
    MUST(write_drawn(file, size / 2) > 0);
    MUST(ftruncate(file, size) == 0);
    return file;
}

// Leaves some pages untouched, and writes across the borders of others.
static void scribble(char *memory, size_t size) {
    for (int i = 0; i < 4; i++) {
        size_t offset = draw(size);
        fill(memory + offset, draw(size - offset) % 6000);
    }
}

void hold_mapping(enum backing backing, bool shared, int pages, Steps *meanwhile) {
    size_t page = getpagesize();
    size_t size = pages * page;
    int file = open_backing(backing, size);
    int flags = (shared ? MAP_SHARED : MAP_PRIVATE) | (backing == ANONYMOUS ? MAP_ANONYMOUS : 0);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
    MUST(memory != MAP_FAILED);
    scribble(memory, size);
    MUST(mprotect(memory + draw(pages) * page, page, draw(2) ? PROT_NONE : PROT_READ) == 0);
    meanwhile();

    MUST(mprotect(memory, size, PROT_READ | PROT_WRITE) == 0);
    observe("sum %08x", checksum(memory, size));
    pid_t child = fork_keeping(-1);
    if (child == 0) {
        scribble(memory, size);
        _exit(0);
    }
    struct text end = reap(child);
    observe("sum %08x after a child wrote and ended with %s", checksum(memory, size), end.chars);
    if (backing != ANONYMOUS) {
        // Even a private mapping follows the file, in the pages that it has not written.
        MUST(lseek(file, draw(size - 100), SEEK_SET) >= 0);
        MUST(write_drawn(file, 100) == 100);
        MUST(lseek(file, 0, SEEK_SET) == 0);
        observe("sum %08x after a write to the file, which has %s", checksum(memory, size), read_to_end(file).chars);
        close(file);
    }
    MUST(madvise(memory, size, MADV_DONTNEED) == 0);
    observe("sum %08x after the pages were dropped", checksum(memory, size));
    munmap(memory, size);
}

void hold_wipe_on_fork(int pages, Steps *meanwhile) {
    size_t size = (size_t)pages * getpagesize();
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    memset(memory, 1, size);
    bool advise_first = draw(2);
    if (advise_first) MUST(madvise(memory, size, MADV_WIPEONFORK) == 0);
    meanwhile();
    if (!advise_first) MUST(madvise(memory, size, MADV_WIPEONFORK) == 0);
    pid_t child = fork_keeping(-1);
    if (child == 0) _exit(memchr(memory, 1, size) != NULL);
    struct text end = reap(child);
    observe("the child that looked for data: %s, the parent's sum %08x", end.chars, checksum(memory, size));
    munmap(memory, size);
}
