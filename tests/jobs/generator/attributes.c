// Settings of a thread or a process. Each stays until a later step of the lane changes it.
#include "support.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum { IO_PRIORITY_OF_THREAD = 1, IO_BEST_EFFORT = 2 << 13 };

static cpu_set_t allowed_cpus(void) {
    cpu_set_t cpus;
    MUST(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    return cpus;
}

static void pin_to_one_cpu(int choice) {
    cpu_set_t cpus = allowed_cpus();
    int cpu = 0;
    int to_skip = choice % CPU_COUNT(&cpus);
    for (;; cpu++) {
        if (!CPU_ISSET(cpu, &cpus)) continue;
        if (to_skip == 0) break;
        to_skip--;
    }
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    MUST(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

static long get(enum attribute attribute) {
    switch (attribute) {
    case AFFINITY: {
        cpu_set_t cpus = allowed_cpus();
        return checksum(&cpus, sizeof cpus);
    }
    case NICE: return getpriority(PRIO_PROCESS, 0);
    case TIMER_SLACK: return prctl(PR_GET_TIMERSLACK);
    case IO_PRIORITY: return syscall(SYS_ioprio_get, IO_PRIORITY_OF_THREAD, 0);
    case UMASK: {
        mode_t mask = umask(0);
        umask(mask);
        return mask;
    }
    }
    abort();
}

static void set(enum attribute attribute, int choice) {
    switch (attribute) {
    case AFFINITY: pin_to_one_cpu(choice); break;
    // It cannot be lowered again, and a lane that is too nice starves on a busy machine.
    case NICE: MUST(setpriority(PRIO_PROCESS, 0, get(NICE) + 1) == 0); break;
    case TIMER_SLACK: MUST(prctl(PR_SET_TIMERSLACK, 1 + choice * 1000L) == 0); break;
    case IO_PRIORITY: MUST(syscall(SYS_ioprio_set, IO_PRIORITY_OF_THREAD, 0, IO_BEST_EFFORT | choice % 8) == 0); break;
    case UMASK: umask(choice & 077); break;
    }
}

void hold_attribute(enum attribute attribute, int choice, Steps *meanwhile) {
    static _Thread_local long last_set[UMASK + 1];
    set(attribute, choice);
    last_set[attribute] = get(attribute);
    meanwhile();
    observe("%s", same(get(attribute) == last_set[attribute]));
}
