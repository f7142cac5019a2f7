// The three ways in which a blocking call ends: its time runs out, data comes, or a signal does.
#include "support.h"

static void observe_call(Call *call, clockid_t clock, int descriptor, int timeout_ms, int64_t start, int due_ms) {
    struct wait wait = {descriptor, timeout_ms, clock, duration(timeout_ms), from_now(clock, timeout_ms)};
    sigset_t mask_before = {0};
    sigset_t mask_after = {0};
    pthread_sigmask(SIG_SETMASK, NULL, &mask_before);
    long result = call(wait);
    const char *timing = punctuality(clock, start, due_ms);
    pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
    bool mask_is_same = memcmp(&mask_before, &mask_after, sizeof mask_before) == 0;
    observe("returned %s, %s, signal mask %s", describe(result).chars, timing, same(mask_is_same));
}

void time_out(Call *call, clockid_t clock, enum channel channel, int ms) {
    struct ends ends = open_channel(channel);
    observe_call(call, clock, ends.reader, ms, now(clock), ms);
    close_channel(ends);
}

void wake(Call *call, clockid_t clock, enum channel channel, int ms) {
    struct ends ends = open_channel(channel);
    struct errand writer = {.delay_ms = ms, .run = send_byte, .descriptor = ends.writer};
    int64_t start = now(clock);
    start_errand(&writer);
    observe_call(call, clock, ends.reader, ms + PATIENCE_MS, start, ms);
    finish_errand(&writer);
    close_channel(ends);
}

static void signal_owner(struct errand *errand) {
    pthread_kill(errand->owner, INTERRUPTING);
}

// The signal comes only once, since a second would hide that the first had not ended the call.
void interrupt(Call *call, clockid_t clock, enum channel channel, enum source source, int ms) {
    struct ends ends = open_channel(channel);
    struct errand sender = {.delay_ms = ms, .run = signal_owner};
    timer_t timer = NULL;
    int64_t start = now(clock);
    signals_handled = 0;
    switch (source) {
    case THREAD_TIMER: timer = start_thread_timer(INTERRUPTING, (struct itimerspec){.it_value = duration(ms)}); break;
    case OTHER_THREAD: start_errand(&sender); break;
    case ALARM: alarm((ms + 999) / 1000); break;
    case REAL_TIMER: start_real_timer(ms, 0); break;
    }
    observe_call(call, clock, ends.reader, ms + PATIENCE_MS, start, ms);
    observe("signals handled: %d", signals_handled);

    // After a call that ended too soon, the signal must not disturb the next step as well.
    switch (source) {
    case THREAD_TIMER: timer_delete(timer); break;
    case OTHER_THREAD: finish_errand(&sender); break;
    case ALARM:
    case REAL_TIMER: start_real_timer(0, 0); break;
    }
    close_channel(ends);
}
