// Children, their ids and their ends.
#include "support.h"

#include <sys/wait.h>

static pid_t first_id;
static _Thread_local pid_t newest_id;

// The kernel hands ids out in rising order, so all from the parent's to the newest have been used.
void remember_first_process_id(void) {
    first_id = getppid();
}

// A child that kept other steps' descriptors would keep their pipes from closing. -1 keeps none.
pid_t fork_keeping(int descriptor) {
    pid_t child = fork();
    MUST(child >= 0);
    if (child > 0) return child;
    if (descriptor > 3) close_range(3, descriptor - 1, 0);
    closefrom(descriptor < 3 ? 3 : descriptor + 1);
    return 0;
}

struct text reap(pid_t child) {
    int status;
    long result = outcome(waitpid(child, &status, 0));
    if (result < 0) return describe(result);
    return WIFEXITED(status) ? text("exit %d", WEXITSTATUS(status)) : text("signal %d", WTERMSIG(status));
}

void take_process_ids(int count) {
    int repeated = 0;
    if (newest_id == 0) newest_id = gettid();
    for (int i = 0; i < count; i++) {
        pid_t child = fork_keeping(-1);
        if (child == 0) _exit(0);
        reap(child);
        bool was_used = child >= first_id && child <= newest_id;
        if (was_used) repeated++;
        if (!was_used) newest_id = child;
    }
    observe("%s", repeated == 0 ? "pids not seen before" : "a pid was USED BEFORE");
}

void hold_zombie(bool killed, int code, Steps *meanwhile) {
    static const int fatal_signals[] = {SIGKILL, SIGTERM, SIGVTALRM};
    pid_t child = fork_keeping(-1);
    if (child == 0) {
        if (killed) kill(getpid(), fatal_signals[code % 3]);
        _exit(code);
    }
    siginfo_t info;
    MUST(waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0);
    meanwhile();
    observe("%s", reap(child).chars);
}

void await_child(int code, int ms) {
    pid_t parent = getpid();
    int64_t start = now(CLOCK_MONOTONIC);
    pid_t child = fork_keeping(-1);
    if (child == 0) {
        rest(ms);
        _exit(getppid() == parent ? code : code + 1);
    }
    struct text end = reap(child);
    observe("%s, %s", end.chars, punctuality(CLOCK_MONOTONIC, start, ms));
}
