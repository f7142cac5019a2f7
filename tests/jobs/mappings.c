// Moves, frees, protects and forks memory that it has not touched lately, which a lazy restore must follow.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / 8, PAGES = 128, SIZE = PAGES * PAGE, REGIONS = 192, STEPS = 50 };
enum { UNMAPPED = -1, ZERO = 0 };

// Each page holds the words that its seed gives.
static struct region {
    char *base;
    int seeds[PAGES];
} regions[REGIONS], wiped, not_inherited;
static int last_seed;

#define MUST(condition) ((condition) ? (void)0 : (perror("WRONG " #condition), exit(1)))

static uint64_t word(int seed, int index) {
    uint64_t x = ((uint64_t)seed * WORDS + index) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    return seed == ZERO ? 0 : x ^ x >> 27;
}

static void fill(void *page, int seed) {
    for (int i = 0; i < WORDS; i++) ((uint64_t *)page)[i] = word(seed, i);
}

static void expect(struct region *region, int from, int count, int seed) {
    while (count--) region->seeds[from++] = seed;
}

static uint64_t verify(const struct region *region, int from, int count, const char *when) {
    uint64_t sum = 0;
    for (int page = from; page < from + count; page++) {
        const uint64_t *words = (uint64_t *)(region->base + page * PAGE);
        for (int i = 0; i < WORDS && region->seeds[page] != UNMAPPED; i++) {
            sum = sum * 31 + words[i];
            if (words[i] != word(region->seeds[page], i)) {
                printf("WRONG %s: %p holds %lx, seed %d\n", when, &words[i], words[i], region->seeds[page]);
                break;
            }
        }
    }
    return sum;
}

// With a closed page after it, so that the kernel does not merge it with its neighbour.
static char *reserve(void) {
    char *base = mmap(NULL, SIZE + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(base != MAP_FAILED);
    return base;
}

static void create(struct region *region) {
    region->base = reserve();
    MUST(mprotect(region->base, SIZE, PROT_READ | PROT_WRITE) == 0);
    for (int page = 0; page < PAGES; page++) fill(region->base + page * PAGE, region->seeds[page] = ++last_seed);
}

static void move(struct region *region) {
    region->base = mremap(region->base, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, reserve());
    MUST(region->base != MAP_FAILED);
}

static void discard(struct region *region) {
    MUST(madvise(region->base + 8 * PAGE, 8 * PAGE, MADV_DONTNEED) == 0);
    expect(region, 8, 8, ZERO);
    verify(region, 7, 2, "after madvise");
}

// Half of the hole is mapped afresh.
static void punch(struct region *region) {
    char *hole = region->base + 32 * PAGE;
    MUST(munmap(hole, 8 * PAGE) == 0);
    MUST(mmap(hole, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == hole);
    expect(region, 32, 4, ZERO);
    expect(region, 36, 4, UNMAPPED);
    verify(region, 31, 2, "after munmap");
}

static void shrink_and_regrow(struct region *region) {
    MUST(mremap(region->base, SIZE, SIZE - 16 * PAGE, 0) == region->base);
    MUST((region->base = mremap(region->base, SIZE - 16 * PAGE, SIZE, MREMAP_MAYMOVE)) != MAP_FAILED);
    expect(region, PAGES - 16, 16, ZERO);
    verify(region, PAGES - 17, 2, "after regrowing");
}

static void read_into(struct region *region, int file) {
    uint64_t page[WORDS];
    fill(page, region->seeds[64] = ++last_seed);
    MUST(pwrite(file, page, PAGE, 0) == PAGE);
    MUST(pread(file, region->base + 64 * PAGE, PAGE, 0) == PAGE);
    verify(region, 63, 3, "after read");
}

static pid_t verify_in_child(struct region *region, struct region *moved) {
    pid_t child = fork();
    MUST(child >= 0);
    if (child > 0) return child;
    expect(&wiped, 0, PAGES, ZERO);
    verify(&wiped, 0, PAGES, "wiped in the child");
    MUST(msync(not_inherited.base, PAGE, MS_ASYNC) != 0);
    verify(region, 0, PAGES, "in the child");
    move(moved);
    verify(moved, 0, 16, "moved in the child");
    _exit(0);
}

static void *verify_in_thread(void *region) {
    verify(region, 0, PAGES, "in the thread");
    return NULL;
}

// Regions come in eight groups. Each action has its own, and takes the next region in it at each step.
static struct region *pick(int group, int step) { return &regions[step * 8 % REGIONS + group]; }

int main(void) {
    uint64_t token, digest = 0;
    MUST(getrandom(&token, sizeof token, 0) == sizeof token);
    setlinebuf(stdout);
    int file = open("page", O_RDWR | O_CREAT, 0644);
    for (int i = 0; i < REGIONS; i++) create(&regions[i]);
    create(&wiped);
    create(&not_inherited);
    MUST(madvise(wiped.base, SIZE, MADV_WIPEONFORK) == 0);
    MUST(madvise(not_inherited.base, SIZE, MADV_DONTFORK) == 0);

    printf("token %016lx\n", token);
    for (int step = 0; step < STEPS; step++) {
        pthread_t thread;
        int status;
        pid_t child = verify_in_child(pick(0, step), pick(1, step + 1));
        MUST(pthread_create(&thread, NULL, verify_in_thread, pick(2, step)) == 0);
        move(pick(1, step));
        verify(pick(1, step + 20), step, 1, "after mremap");
        discard(pick(3, step));
        punch(pick(4, step));
        shrink_and_regrow(pick(5, step));
        MUST(mprotect(pick(6, step + 1)->base, SIZE, PROT_NONE) == 0);
        MUST(mprotect(pick(6, step)->base, SIZE, PROT_READ | PROT_WRITE) == 0);
        verify(pick(6, step), step, 1, "after mprotect");
        read_into(pick(7, step), file);
        MUST(pthread_join(thread, NULL) == 0);
        MUST(waitpid(child, &status, 0) == child && status == 0);
        printf("step %d\n", step);
        usleep(100000);
    }

    MUST(mprotect(pick(6, STEPS)->base, SIZE, PROT_READ) == 0);
    for (int i = 0; i < REGIONS; i++) digest = digest * 31 + verify(&regions[i], 0, PAGES, "at the end");
    digest += verify(&wiped, 0, PAGES, "at the end") + verify(&not_inherited, 0, PAGES, "at the end");
    printf("digest %016lx\ntoken %016lx\n", digest, token);
}
