#!/bin/bash
# Everyday tools at work. Each step runs all of them side by side, slowed by sleeps, so that whatever strikes the job
# finds each in mid-run. Apart from the token, every undisturbed run prints the same.
set -uo pipefail
umask 022
export LC_ALL=C TZ=UTC
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_NAME=Job GIT_AUTHOR_EMAIL=job@example.com GIT_AUTHOR_DATE=2020-01-01T00:00:00Z
export GIT_COMMITTER_NAME=Job GIT_COMMITTER_EMAIL=job@example.com GIT_COMMITTER_DATE=2020-01-01T00:00:00Z

STEPS=12
TOOLS=(find tar rsync git make sqlite_journal sqlite_wal)

checksum() {
    sha256sum | cut -c 1-16
}

# Covers the names, modes, links, times and contents of a folder's files.
folder_checksum() {
    tar --create --file=- --sort=name --numeric-owner --directory="$1" . | checksum
}

# Passes about 640 KiB a second.
trickle() {
    split --bytes=64K --filter='cat; sleep 0.1'
}

# The tree is deeper than the tools keep folders open, so they climb by "..". Each file has a second name.
make_tree() {
    local branch folder
    for branch in {1..12}; do
        folder=tree/a/b/c/$branch/u/v/w/x/leaf
        mkdir --parents "$folder"
        seq "$branch" 12 100000 | split --lines=1000 - "$folder/part-"
    done
    cp --archive --link tree/a tree/twin
    find tree -exec touch --date=2020-01-01 {} +
}

make_repository() {
    git init --quiet --initial-branch=main repository
    # Git runs this hook while it holds its locks, in a commit and in gc alike.
    mkdir --parents repository/.git/hooks
    printf '#!/bin/sh\nexec sleep 0.12\n' > repository/.git/hooks/reference-transaction
    chmod +x repository/.git/hooks/reference-transaction
}

make_project() {
    local part
    mkdir project
    for part in 1 2 3 4; do
        printf '#include "step.h"\nint part%d(void) { return %d * STEP; }\n' "$part" "$part" > "project/part$part.c"
    done
    cat > project/main.c <<'C'
#include <stdio.h>
int part1(void), part2(void), part3(void), part4(void);
int main(void) { printf("%d\n", part1() + part2() + part3() + part4()); }
C
    cat > project/Makefile <<'MAKE'
.RECIPEPREFIX = >
program: main.o part1.o part2.o part3.o part4.o
> cc -o $@ $^
part%.o: part%.c step.h
> @sleep 0.5
> cc -c $<
MAKE
}

run_find() {
    find tree -name leaf -exec sleep 0.05 ';' , -type f -printf '%p %s %n\n' | sort | checksum
    echo "exit ${PIPESTATUS[0]}"
}

run_tar() {
    tar --create --file=- --sort=name --numeric-owner tree | trickle > tree.tar
    echo "create: exit ${PIPESTATUS[0]}, $(checksum < tree.tar)"
    tar --compare --file=tree.tar
    echo "compare: exit $?"
}

run_rsync() {
    rm --recursive --force mirror/a mirror/twin
    rsync --archive --hard-links --bwlimit=500 tree/ mirror
    echo "exit $?, $(folder_checksum mirror)"
}

run_git() {
    local step=$1
    cd repository || return
    # Unlike `git status`, this trusts the inode numbers and change times in the index.
    git diff-files --quiet
    echo "diff-files: exit $?"
    seq "$step" 2000 > "file-$step"
    echo "step $step" >> history
    git add --all
    git commit --quiet --message="Step $step"
    echo "commit: exit $?, $(git rev-parse HEAD)"
    git gc --quiet
    echo "gc: exit $?"
    git fsck --strict --no-progress
    echo "fsck: exit $?"
}

run_make() {
    local step=$1
    cd project || return
    echo "#define STEP $step" > step.h
    make -j 2 > commands
    echo "exit $?, $(wc --lines < commands) commands, $(checksum < program), prints $(./program)"
    make --question
    echo "up to date: exit $?"
}

run_sqlite() {
    local mode=$1 step=$2
    python3 - "$mode" "$step" <<'PYTHON'
import sqlite3
import sys
import time
import zlib

mode, step = sys.argv[1:]
database = sqlite3.connect(f"{mode}.db")
database.execute(f"pragma journal_mode = {mode}")
# With so small a cache, a transaction reaches the files before its commit.
database.execute("pragma cache_size = 2")
database.execute("create table if not exists rows (text)")
for end in database.commit, database.rollback, database.commit:
    for batch in range(4):
        database.executemany("insert into rows values (?)", [(f"{step} {batch} {row} " * 100,) for row in range(10)])
        time.sleep(0.1)
    end()
rows = database.execute("select text from rows order by rowid").fetchall()
(integrity,) = database.execute("pragma integrity_check").fetchone()
print(len(rows), "rows,", zlib.crc32(repr(rows).encode()), integrity)
database.close()
PYTHON
    echo "exit $?"
}

run_sqlite_journal() {
    run_sqlite delete "$1"
}

run_sqlite_wal() {
    run_sqlite wal "$1"
}

token=$(od -An -N8 -tx1 /dev/urandom | tr -d ' ')
echo "token $token"
make_tree
make_repository
make_project
for step in $(seq "$STEPS"); do
    echo "step $step"
    for tool in "${TOOLS[@]}"; do
        "run_$tool" "$step" > "$tool.report" 2>&1 &
    done
    wait
    for tool in "${TOOLS[@]}"; do
        sed "s/^/$tool: /" "$tool.report"
    done
done
echo "token $token"
