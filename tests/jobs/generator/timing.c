// Clocks, and errands: things that another thread does later, to end a lane's wait.
#include "support.h"

int64_t nanoseconds(struct timespec time) {
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

int64_t now(clockid_t clock) {
    struct timespec time;
    MUST(clock_gettime(clock, &time) == 0);
    return nanoseconds(time);
}

struct timespec duration(int ms) {
    return (struct timespec){ms / 1000, ms % 1000 * MILLISECOND};
}

struct timespec from_now(clockid_t clock, int ms) {
    int64_t time = now(clock) + (int64_t)ms * MILLISECOND;
    return (struct timespec){time / SECOND, time % SECOND};
}

// Outlasts interruptions, so that a fault in sleeping shows only in the steps that observe sleep.
void rest(int ms) {
    struct timespec deadline = from_now(CLOCK_MONOTONIC, ms);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == EINTR) continue;
}

const char *punctuality(clockid_t clock, int64_t start, int ms) {
    int64_t elapsed_ms = (now(clock) - start) / MILLISECOND;
    if (elapsed_ms < ms) return "EARLY";
    // The wall clock moves on while a job is on no host, so it cannot tell lateness.
    if (clock != CLOCK_REALTIME && elapsed_ms >= ms + PATIENCE_MS) return "LATE";
    return "not early";
}

static void *run_errand(void *argument) {
    struct errand *errand = argument;
    rest(errand->delay_ms);
    errand->run(errand);
    return NULL;
}

// The thread blocks every signal, so that one for the process can only reach the lane.
void start_errand(struct errand *errand) {
    sigset_t all;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    MUST(pthread_attr_setsigmask_np(&attributes, &all) == 0);
    errand->owner = pthread_self();
    MUST(pthread_create(&errand->thread, &attributes, run_errand, errand) == 0);
    pthread_attr_destroy(&attributes);
}

void finish_errand(struct errand *errand) {
    MUST(pthread_join(errand->thread, NULL) == 0);
}
