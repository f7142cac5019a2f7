// Every way to block in one call.
#include "support.h"

#include <linux/futex.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

// Whoever shortens a wait after a pause must not do so in the program's own memory.
static long check_request(long result, struct timespec request, int ms) {
    observe("request %s", same(nanoseconds(request) == nanoseconds(duration(ms))));
    return result;
}

// Differs from the thread's own mask, which the call must put back.
static sigset_t mask_for_call(void) {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    sigaddset(&mask, SIGPWR);
    return mask;
}

long in_sleep(struct wait wait) {
    unsigned left = sleep((wait.ms + 999) / 1000);
    return left == 0 ? 0 : -EINTR;
}

long in_nanosleep(struct wait wait) {
    long result = outcome(nanosleep(&wait.timeout, NULL));
    return check_request(result, wait.timeout, wait.ms);
}

long in_nanosleep_with_remainder(struct wait wait) {
    struct timespec remainder = {0};
    long result = outcome(nanosleep(&wait.timeout, &remainder));
    if (result == -EINTR) {
        bool covers_the_rest = now(wait.clock) + nanoseconds(remainder) >= nanoseconds(wait.deadline);
        bool has_shrunk = nanoseconds(remainder) < nanoseconds(wait.timeout);
        observe("remainder %s", covers_the_rest && has_shrunk ? "fits" : "WRONG");
    }
    return check_request(result, wait.timeout, wait.ms);
}

long in_clock_nanosleep(struct wait wait) {
    long result = -clock_nanosleep(wait.clock, 0, &wait.timeout, NULL);
    return check_request(result, wait.timeout, wait.ms);
}

long in_clock_nanosleep_until(struct wait wait) {
    return -clock_nanosleep(wait.clock, TIMER_ABSTIME, &wait.deadline, NULL);
}

long in_poll(struct wait wait) {
    struct pollfd watched = {.fd = wait.descriptor, .events = POLLIN};
    return outcome(poll(&watched, 1, wait.ms));
}

long in_ppoll(struct wait wait) {
    struct pollfd watched = {.fd = wait.descriptor, .events = POLLIN};
    sigset_t mask = mask_for_call();
    return outcome(ppoll(&watched, 1, &wait.timeout, &mask));
}

long in_select(struct wait wait) {
    fd_set watched = {0};
    FD_SET(wait.descriptor, &watched);
    struct timeval timeout = {wait.timeout.tv_sec, wait.timeout.tv_nsec / 1000};
    long result = outcome(select(wait.descriptor + 1, &watched, NULL, NULL, &timeout));
    observe("%s time left", timeout.tv_sec == 0 && timeout.tv_usec == 0 ? "no" : "some");
    return result;
}

long in_pselect(struct wait wait) {
    fd_set watched = {0};
    FD_SET(wait.descriptor, &watched);
    sigset_t mask = mask_for_call();
    return outcome(pselect(wait.descriptor + 1, &watched, NULL, NULL, &wait.timeout, &mask));
}

static long in_epoll(struct wait wait, const sigset_t *mask) {
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = draw(RAND_MAX)};
    MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, wait.descriptor, &event) == 0);
    event.data.u64 = 0;
    long result = outcome(mask ? epoll_pwait(epoll, &event, 1, wait.ms, mask) : epoll_wait(epoll, &event, 1, wait.ms));
    if (result > 0) observe("event %x with data %lx", event.events, event.data.u64);
    close(epoll);
    return result;
}

long in_epoll_wait(struct wait wait) {
    return in_epoll(wait, NULL);
}

long in_epoll_pwait(struct wait wait) {
    sigset_t mask = mask_for_call();
    return in_epoll(wait, &mask);
}

// The only call here without a timeout.
long in_read(struct wait wait) {
    char byte;
    return outcome(read(wait.descriptor, &byte, 1));
}

long in_timed_recv(struct wait wait) {
    // The kernel counts this timeout in ticks, which can lag behind the clock on a busy machine.
    struct timespec padded = duration(wait.ms + 100);
    struct timeval timeout = {padded.tv_sec, padded.tv_nsec / 1000};
    char byte;
    MUST(setsockopt(wait.descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    return outcome(recv(wait.descriptor, &byte, 1, 0));
}

long in_futex(struct wait wait) {
    uint32_t word = 0;
    long result = outcome(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &wait.timeout));
    return check_request(result, wait.timeout, wait.ms);
}

long in_futex_until(struct wait wait) {
    uint32_t word = 0;
    return outcome(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &wait.deadline, NULL, FUTEX_BITSET_MATCH_ANY));
}

long in_sem_timedwait(struct wait wait) {
    sem_t semaphore;
    MUST(sem_init(&semaphore, 0, 0) == 0);
    if (wait.clock == CLOCK_REALTIME) return outcome(sem_timedwait(&semaphore, &wait.deadline));
    return outcome(sem_clockwait(&semaphore, wait.clock, &wait.deadline));
}

long in_cond_timedwait(struct wait wait) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_condattr_t attributes;
    pthread_cond_t condition;
    pthread_condattr_init(&attributes);
    MUST(pthread_condattr_setclock(&attributes, wait.clock) == 0);
    pthread_cond_init(&condition, &attributes);
    pthread_mutex_lock(&mutex);
    long result = -pthread_cond_timedwait(&condition, &mutex, &wait.deadline);
    pthread_mutex_unlock(&mutex);
    return result;
}

long in_semtimedop(struct wait wait) {
    int set = semget(IPC_PRIVATE, 1, 0600);
    MUST(set >= 0);
    struct sembuf take = {.sem_op = -1};
    long result = outcome(semtimedop(set, &take, 1, &wait.timeout));
    MUST(semctl(set, 0, IPC_RMID) == 0);
    return check_request(result, wait.timeout, wait.ms);
}

long in_sigtimedwait(struct wait wait) {
    sigset_t never_sent;
    sigemptyset(&never_sent);
    sigaddset(&never_sent, SIGRTMAX);
    long result = outcome(sigtimedwait(&never_sent, NULL, &wait.timeout));
    return check_request(result, wait.timeout, wait.ms);
}

static long read_timerfd(clockid_t clock, int flags, struct timespec expiry) {
    int timer = timerfd_create(clock, 0);
    struct itimerspec setting = {.it_value = expiry};
    uint64_t ticks;
    MUST(timerfd_settime(timer, flags, &setting, NULL) == 0);
    long result = outcome(read(timer, &ticks, sizeof ticks));
    close(timer);
    return result < 0 ? result : (long)ticks;
}

long in_timerfd(struct wait wait) {
    return read_timerfd(wait.clock, 0, wait.timeout);
}

long in_timerfd_until(struct wait wait) {
    return read_timerfd(wait.clock, TFD_TIMER_ABSTIME, wait.deadline);
}
