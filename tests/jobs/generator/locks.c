// Locks on files, and semaphores, as other processes see them.
#include "support.h"

#include <sys/file.h>
#include <sys/sem.h>

struct claim {
    enum lock lock;
    short type;  // F_RDLCK, F_WRLCK or F_UNLCK
    int start;
    int length;
};

static long apply(int file, struct claim claim, bool blocking) {
    if (claim.lock == FLOCK) {
        static const int operations[] = {[F_RDLCK] = LOCK_SH, [F_WRLCK] = LOCK_EX, [F_UNLCK] = LOCK_UN};
        return outcome(flock(file, operations[claim.type] | (blocking ? 0 : LOCK_NB)));
    }
    struct flock range = {.l_type = claim.type, .l_start = claim.start, .l_len = claim.length};
    if (claim.lock == OFD_LOCK) return outcome(fcntl(file, blocking ? F_OFD_SETLKW : F_OFD_SETLK, &range));
    return outcome(fcntl(file, blocking ? F_SETLKW : F_SETLK, &range));
}

// The rival's exit code has a bit for each claim that it was refused.
static void observe_rival(const char *when, const char *name, struct claim held) {
    struct claim claims[] = {
        {held.lock, F_RDLCK, held.start, 1},
        {held.lock, F_WRLCK, held.start + held.length - 1, 1},
        {held.lock, F_WRLCK, held.start + held.length, 1},
    };
    pid_t rival = fork_keeping(-1);
    if (rival == 0) {
        int file = open(name, O_RDWR);
        int refusals = 0;
        for (int i = 0; i < 3; i++) refusals |= (apply(file, claims[i], false) != 0) << i;
        _exit(refusals);
    }
    observe("a rival %s: %s", when, reap(rival).chars);
}

void hold_lock(enum lock lock, bool exclusive, int start, int length, Steps *meanwhile) {
    struct text name = fresh_name();
    struct claim claim = {lock, exclusive ? F_WRLCK : F_RDLCK, start, length};
    int file = create_file(name.chars);
    MUST(apply(file, claim, false) == 0);
    meanwhile();
    observe_rival("while locked", name.chars, claim);
    claim.type = F_UNLCK;
    MUST(apply(file, claim, false) == 0);
    observe_rival("once unlocked", name.chars, claim);
    close(file);
}

void await_lock(enum lock lock, int ms) {
    struct text name = fresh_name();
    struct claim whole_file = {lock, F_WRLCK, 0, 0};
    struct ends locked = open_channel(PIPE);
    int file = create_file(name.chars);
    int64_t start = now(CLOCK_MONOTONIC);
    pid_t owner = fork_keeping(locked.writer);
    if (owner == 0) {
        MUST(apply(open(name.chars, O_RDWR), whole_file, false) == 0);
        close(locked.writer);
        rest(ms);
        _exit(0);
    }
    close(locked.writer);
    read_to_end(locked.reader);
    long result = apply(file, whole_file, true);
    observe("returned %s, %s", describe(result).chars, punctuality(CLOCK_MONOTONIC, start, ms));
    observe("the owner: %s", reap(owner).chars);
    close(locked.reader);
    close(file);
}

void await_semaphore_undo(int amount, int ms) {
    int set = semget(IPC_PRIVATE, 1, 0600);
    MUST(set >= 0);
    pid_t child = fork_keeping(-1);
    if (child == 0) {
        struct sembuf additions[] = {{.sem_op = amount}, {.sem_op = amount, .sem_flg = SEM_UNDO}};
        MUST(semop(set, additions, 2) == 0);
        rest(ms);
        _exit(0);
    }
    struct text end = reap(child);
    observe("%s, leaving %d", end.chars, semctl(set, 0, GETVAL));
    MUST(semctl(set, 0, IPC_RMID) == 0);
}
