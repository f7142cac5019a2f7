// What the steps have in common.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "steps.h"

// For calls that only prepare an observation. A failure ends the lane's process.
#define MUST(condition) ((condition) ? (void)0 : fail(#condition))

// lanes.c
extern _Thread_local int lane_number;
__attribute__((format(printf, 1, 2))) void observe(const char *format, ...);
_Noreturn void fail(const char *condition);

// support.c
struct text {
    char chars[96];
};
__attribute__((format(printf, 1, 2))) struct text text(const char *format, ...);
struct text fresh_name(void);
const char *same(bool is_same);
long outcome(long result);
struct text describe(long outcome);

extern _Thread_local unsigned lane_seed;
int draw(int limit);
void fill(void *bytes, size_t size);
long write_drawn(int descriptor, size_t size);
uint32_t checksum(const void *bytes, size_t size);
struct text read_to_end(int descriptor);

// timing.c
enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };
// No load and no pause delays a wait by this much.
enum { PATIENCE_MS = 45000 };
int64_t now(clockid_t);
int64_t nanoseconds(struct timespec);
struct timespec duration(int ms);
struct timespec from_now(clockid_t, int ms);
const char *punctuality(clockid_t, int64_t start, int ms);

struct errand {
    int delay_ms;
    void (*run)(struct errand *);
    int descriptor;
    int size;
    struct text report;
    pthread_t owner;
    pthread_t thread;
};
void start_errand(struct errand *);
void finish_errand(struct errand *);

// channels.c
struct ends {
    int reader;
    int writer;
};
struct ends open_channel(enum channel);
void close_channel(struct ends);
void send_byte(struct errand *);

// signals.c
enum { INTERRUPTING = SIGUSR1, RESTARTING = SIGUSR2 };
extern _Thread_local volatile sig_atomic_t signals_handled;
void prepare_signals(void);
timer_t start_thread_timer(int number, struct itimerspec);
void start_real_timer(int first_ms, int period_ms);

// processes.c
void remember_first_process_id(void);
pid_t fork_keeping(int descriptor);
struct text reap(pid_t);

// files.c
int create_file(const char *name);
struct stat status_of(const char *name);
void observe_identity(const char *what, struct stat before, struct stat after);
