// What a generated program is made of. Durations are in milliseconds.
//
// A `hold_` step sets some state up, runs the steps in `meanwhile`, and observes the state. Any other
// step with a duration blocks for that long. A step that is marked "alone" uses what a whole process
// shares, so its lane must be the only one in its process.
#pragma once
#include <stdbool.h>
#include <time.h>

typedef void Steps(void);

// lanes.c
struct lane {
    int process;  // Lanes with the same number are adjacent, and are threads of one process.
    unsigned seed;
    Steps *steps;
};
int run_lanes(const struct lane *lanes, int count);
void add_to_totals(int amount);

// Labels each observation with the call that made it, so that one line of a diff can be read alone.
extern _Thread_local const char *current_step;
#define STEP(call)                        \
    do {                                  \
        const char *outer = current_step; \
        current_step = #call;             \
        call;                             \
        current_step = outer;             \
    } while (0)

// timing.c
void rest(int ms);

// channels.c
enum channel { PIPE, UNIX_STREAM, TCP, UNIX_DATAGRAM, UNIX_PACKET, UDP };
enum sender { STILL_OPEN, HALF_CLOSED, CLOSED };
void hold_unread_bytes(enum channel, enum sender, int size, Steps *meanwhile);
void hold_unread_messages(enum channel, int count, Steps *meanwhile);
void write_to_slow_reader(enum channel, bool gathered, int size, int ms);
void receive_from_slow_writer(enum channel, int size, int ms);

// calls.c: each blocks in one call, and returns its result or the negated error.
struct wait {
    int descriptor;
    int ms;
    clockid_t clock;
    struct timespec timeout;
    struct timespec deadline;
};
typedef long Call(struct wait);
Call in_sleep, in_nanosleep, in_nanosleep_with_remainder, in_clock_nanosleep, in_clock_nanosleep_until;
Call in_poll, in_ppoll, in_select, in_pselect, in_epoll_wait, in_epoll_pwait, in_read, in_timed_recv;
Call in_futex, in_futex_until, in_sem_timedwait, in_cond_timedwait, in_semtimedop, in_sigtimedwait;
Call in_timerfd, in_timerfd_until;

// waits.c
enum source { THREAD_TIMER, OTHER_THREAD, ALARM /* alone */, REAL_TIMER /* alone */ };
void time_out(Call *, clockid_t, enum channel, int ms);
void wake(Call *, clockid_t, enum channel, int ms);
void interrupt(Call *, clockid_t, enum channel, enum source, int ms);

// signals.c
void read_through_restarting_handler(enum channel, int ms);
void read_between_ticks(enum channel, int ticks, int ms);  // alone
void hold_ignored_signals(int period, Steps *meanwhile);  // alone
void hold_process_signals(int count, Steps *meanwhile);  // alone
void hold_thread_signals(int count, Steps *meanwhile);

// events.c
void hold_eventfd(bool semaphore, int value, Steps *meanwhile);
void hold_ticking_timerfd(int period, Steps *meanwhile);
void hold_inotify_events(int count, Steps *meanwhile);

// processes.c
void take_process_ids(int count);
void hold_zombie(bool killed, int code, Steps *meanwhile);
void await_child(int code, int ms);

// attributes.c
enum attribute { AFFINITY, NICE, TIMER_SLACK, IO_PRIORITY, UMASK /* alone */ };
void hold_attribute(enum attribute, int choice, Steps *meanwhile);

// locks.c
enum lock { FLOCK, POSIX_LOCK, OFD_LOCK };
void hold_lock(enum lock, bool exclusive, int start, int length, Steps *meanwhile);
void await_lock(enum lock, int ms);
void await_semaphore_undo(int amount, int ms);

// mappings.c
enum backing { ANONYMOUS, NAMED_FILE, DELETED_FILE, MEMFD };
void hold_mapping(enum backing, bool shared, int pages, Steps *meanwhile);
void hold_wipe_on_fork(int pages, Steps *meanwhile);

// files.c
enum { LANE_FILES = 3 };
enum edit { WRITE, TRUNCATE, PUNCH_HOLE, LINK, RENAME, CHMOD, SET_XATTR, SET_TIMES };
enum fate { KEPT, DELETED, RENAMED, REPLACED, NEVER_NAMED };
void hold_edited_file(int index, enum edit, int offset, int size, Steps *meanwhile);
void hold_open_file(enum fate, bool appending, int size, Steps *meanwhile);
void hold_system_path(const char *path, Steps *meanwhile);

// folders.c
void hold_listing(bool in_memory, int count, Steps *meanwhile);
void hold_hard_links(int count, Steps *meanwhile);
