// Signals that restart a call, come again and again, are ignored, or wait in a queue.
#include "support.h"

#include <sys/time.h>

enum { QUEUED_KINDS = 3 };

_Thread_local volatile sig_atomic_t signals_handled;

static void count_signal(int number) {
    (void)number;
    signals_handled++;
}

static void set_action(int number, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    MUST(sigaction(number, &action, NULL) == 0);
}

static sigset_t real_time_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++) sigaddset(&set, number);
    return set;
}

void prepare_signals(void) {
    set_action(INTERRUPTING, count_signal, 0);
    set_action(SIGALRM, count_signal, 0);
    set_action(RESTARTING, count_signal, SA_RESTART);
    set_action(SIGHUP, SIG_IGN, 0);
    set_action(SIGPIPE, SIG_IGN, 0);
    sigset_t blocked = real_time_signals();
    MUST(sigprocmask(SIG_SETMASK, &blocked, NULL) == 0);
}

timer_t start_thread_timer(int number, struct itimerspec setting) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number, ._sigev_un._tid = gettid()};
    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    MUST(timer_settime(timer, 0, &setting, NULL) == 0);
    return timer;
}

void start_real_timer(int first_ms, int period_ms) {
    struct itimerval setting = {
        .it_value = {first_ms / 1000, first_ms % 1000 * 1000},
        .it_interval = {period_ms / 1000, period_ms % 1000 * 1000},
    };
    MUST(setitimer(ITIMER_REAL, &setting, NULL) == 0);
}

void read_through_restarting_handler(enum channel channel, int ms) {
    struct ends ends = open_channel(channel);
    struct errand writer = {.delay_ms = ms, .run = send_byte, .descriptor = ends.writer};
    signals_handled = 0;
    timer_t timer = start_thread_timer(RESTARTING, (struct itimerspec){.it_value = duration(1 + draw(ms / 2))});
    start_errand(&writer);
    long result = in_read((struct wait){.descriptor = ends.reader});
    finish_errand(&writer);
    observe("returned %s, signals handled: %d", describe(result).chars, signals_handled);
    timer_delete(timer);
    close_channel(ends);
}

void read_between_ticks(enum channel channel, int ticks, int ms) {
    struct ends ends = open_channel(channel);
    int period = ms / ticks;
    int64_t start = now(CLOCK_MONOTONIC);
    start_real_timer(period, period);
    for (int tick = 1; tick <= ticks; tick++) {
        long result = in_read((struct wait){.descriptor = ends.reader});
        observe("returned %s, %s", describe(result).chars, punctuality(CLOCK_MONOTONIC, start, tick * period));
    }
    start_real_timer(0, 0);
    close_channel(ends);
}

// The kernel drops an ignored signal at once, unless its target is being traced. Timers also fire in a pause.
void hold_ignored_signals(int period, Steps *meanwhile) {
    struct itimerspec setting = {.it_value = duration(period), .it_interval = duration(period)};
    timer_t timer = start_thread_timer(draw(2) ? SIGHUP : SIGWINCH, setting);
    pid_t child = fork_keeping(-1);
    if (child == 0) {
        rest(period);
        kill(getppid(), SIGHUP);
        rest(period);
        _exit(0);
    }
    meanwhile();
    observe("child: %s", reap(child).chars);
    timer_delete(timer);
}

// Also takes what the steps around this one have queued, which mixes the thread's queue with the process's.
static void observe_queued_signals(void) {
    sigset_t queued = real_time_signals();
    struct timespec at_once = {0};
    siginfo_t info;
    while (sigtimedwait(&queued, &info, &at_once) > 0) {
        observe("SIGRTMIN+%d with code %d and value %d, sender %s", info.si_signo - SIGRTMIN, info.si_code,
                info.si_value.sival_int, same(info.si_pid == getpid()));
    }
    observe("then %s", describe(-errno).chars);
}

void hold_process_signals(int count, Steps *meanwhile) {
    for (int i = 0; i < count; i++) {
        union sigval value = {.sival_int = draw(RAND_MAX)};
        MUST(sigqueue(getpid(), SIGRTMIN + draw(QUEUED_KINDS), value) == 0);
    }
    meanwhile();
    observe_queued_signals();
}

void hold_thread_signals(int count, Steps *meanwhile) {
    for (int i = 0; i < count; i++) {
        union sigval value = {.sival_int = draw(RAND_MAX)};
        MUST(pthread_sigqueue(pthread_self(), SIGRTMIN + draw(QUEUED_KINDS), value) == 0);
    }
    meanwhile();
    observe_queued_signals();
}
