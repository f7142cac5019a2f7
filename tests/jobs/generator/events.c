// Descriptors in which the kernel counts or queues events.
#include "support.h"

#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/timerfd.h>

void hold_eventfd(bool semaphore, int value, Steps *meanwhile) {
    int counter = eventfd(value, EFD_NONBLOCK | (semaphore ? EFD_SEMAPHORE : 0));
    MUST(counter >= 0);
    // A write can take the count beyond the 32 bits that a new descriptor can start with.
    if (draw(2)) MUST(eventfd_write(counter, (eventfd_t)value << 32) == 0);
    meanwhile();
    for (int i = 0; i < 2; i++) {
        eventfd_t taken = 0;
        long result = outcome(eventfd_read(counter, &taken));
        observe("returned %s with %lu", describe(result).chars, taken);
    }
    close(counter);
}

void hold_ticking_timerfd(int period, Steps *meanwhile) {
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec setting = {.it_value = duration(period), .it_interval = duration(period)};
    int64_t before_start = now(CLOCK_MONOTONIC);
    MUST(timerfd_settime(timer, 0, &setting, NULL) == 0);
    int64_t after_start = now(CLOCK_MONOTONIC);
    meanwhile();

    int64_t ticks;
    int64_t fewest = (now(CLOCK_MONOTONIC) - after_start) / MILLISECOND / period;
    MUST(read(timer, &ticks, sizeof ticks) == sizeof ticks);
    int64_t most = (now(CLOCK_MONOTONIC) - before_start) / MILLISECOND / period;
    MUST(timerfd_gettime(timer, &setting) == 0);
    const char *verdict = "as many ticks as periods";
    if (ticks < fewest - 1) verdict = "TOO FEW ticks";
    if (ticks > most) verdict = "TOO MANY ticks";
    observe("%s, period %ld ns", verdict, nanoseconds(setting.it_interval));
    close(timer);
}

void hold_inotify_events(int count, Steps *meanwhile) {
    struct text folder = fresh_name();
    int watcher = inotify_init1(IN_NONBLOCK);
    MUST(watcher >= 0);
    MUST(mkdir(folder.chars, 0700) == 0);
    MUST(inotify_add_watch(watcher, folder.chars, IN_CREATE | IN_DELETE) >= 0);
    for (int i = 0; i < count; i++) close(create_file(text("%s/%d", folder.chars, i).chars));
    meanwhile();
    MUST(unlink(text("%s/0", folder.chars).chars) == 0);
    observe("events of %s", read_to_end(watcher).chars);
    close(watcher);
}
