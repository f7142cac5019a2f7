// Runs a program's lanes at once. Each writes to a file of its own, so their order does not matter.
#include "support.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MOST_LANES = 10 };

_Thread_local const char *current_step = "end";
_Thread_local int lane_number;
static _Thread_local int lane_log = STDERR_FILENO;
static const struct lane *all_lanes;

// All lanes add to one page and to one file position, which must stay shared among the processes.
static atomic_long *total_in_memory;
static int total_in_file;

void observe(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(lane_log, "lane %d: %s: %s\n", lane_number, current_step, line);
}

void fail(const char *condition) {
    observe("FAILED %s, last error %s", condition, describe(-errno).chars);
    _exit(1);
}

void add_to_totals(int amount) {
    atomic_fetch_add(total_in_memory, amount);
    observe("wrote %s", describe(write_drawn(total_in_file, amount)).chars);
}

static void *run_lane(void *argument) {
    const struct lane *lane = argument;
    lane_number = lane - all_lanes;
    lane_seed = lane->seed;
    lane_log = create_file(text("lane-%d.log", lane_number).chars);
    lane->steps();
    return NULL;
}

// The main thread runs the process's first lane.
static void run_process(int process, int lane_count) {
    const struct lane *first = NULL;
    pthread_t threads[MOST_LANES];
    int thread_count = 0;
    for (const struct lane *lane = all_lanes; lane < all_lanes + lane_count; lane++) {
        if (lane->process != process) continue;
        if (first == NULL) {
            first = lane;
            continue;
        }
        MUST(pthread_create(&threads[thread_count], NULL, run_lane, (void *)lane) == 0);
        thread_count++;
    }
    run_lane((void *)first);
    for (int i = 0; i < thread_count; i++) MUST(pthread_join(threads[i], NULL) == 0);
}

int run_lanes(const struct lane *lanes, int count) {
    MUST(count <= MOST_LANES);
    all_lanes = lanes;
    prepare_signals();
    remember_first_process_id();
    total_in_file = create_file("total");
    total_in_memory = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MUST(total_in_memory != MAP_FAILED);

    int last_process = lanes[count - 1].process;
    pid_t children[MOST_LANES];
    for (int process = 1; process <= last_process; process++) {
        children[process] = fork();
        MUST(children[process] >= 0);
        if (children[process] == 0) {
            run_process(process, count);
            _exit(0);
        }
    }
    run_process(0, count);

    bool failed = false;
    for (int process = 1; process <= last_process; process++) {
        struct text end = reap(children[process]);
        observe("process %d: %s", process, end.chars);
        failed |= strcmp(end.chars, "exit 0") != 0;
    }
    observe("totals of %ld in memory and %ld in the file", *total_in_memory, lseek(total_in_file, 0, SEEK_CUR));
    return failed;
}
