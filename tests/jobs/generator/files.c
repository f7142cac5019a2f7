// Files: their content, and the numbers and times by which programs know them again.
#include "support.h"

#include <sys/xattr.h>

// A lane's steps edit the same few files, which so come to have irregular histories.
static _Thread_local struct lane_file {
    struct text name;
    struct stat after_last_edit;
} lane_files[LANE_FILES];

int create_file(const char *name) {
    int file = open(name, O_RDWR | O_CREAT | O_EXCL, 0666);
    MUST(file >= 0);
    return file;
}

struct stat status_of(const char *name) {
    struct stat status;
    MUST(stat(name, &status) == 0);
    return status;
}

static struct stat status_of_open(int file) {
    struct stat status;
    MUST(fstat(file, &status) == 0);
    return status;
}

void observe_identity(const char *what, struct stat before, struct stat after) {
    observe("%s: device %s, inode %s, ctime %s, mtime %s, mode %s, links %s", what,
            same(before.st_dev == after.st_dev),
            same(before.st_ino == after.st_ino),
            same(nanoseconds(before.st_ctim) == nanoseconds(after.st_ctim)),
            same(nanoseconds(before.st_mtim) == nanoseconds(after.st_mtim)),
            same(before.st_mode == after.st_mode),
            same(before.st_nlink == after.st_nlink));
}

static void observe_lane_file(const struct lane_file *subject) {
    char note[200];
    observe_identity("file", subject->after_last_edit, status_of(subject->name.chars));
    int file = open(subject->name.chars, O_RDONLY);
    MUST(file >= 0);
    observe("%s", read_to_end(file).chars);
    long first_data = outcome(lseek(file, 0, SEEK_DATA));
    long next_hole = outcome(lseek(file, first_data, SEEK_HOLE));
    observe("first data from %s to %s", describe(first_data).chars, describe(next_hole).chars);
    long note_size = fgetxattr(file, "user.note", note, sizeof note);
    if (note_size >= 0) observe("xattr of %ld bytes with sum %08x", note_size, checksum(note, note_size));
    close(file);
}

static void edit_lane_file(struct lane_file *subject, enum edit edit, int offset, int size) {
    struct text new_name = fresh_name();
    struct timespec times[] = {{offset, size}, {size, offset}};
    char note[200];
    fill(note, sizeof note);
    int file = open(subject->name.chars, O_WRONLY);
    MUST(lseek(file, offset, SEEK_SET) == offset);
    switch (edit) {
    case WRITE: MUST(write_drawn(file, size) == size); break;
    case TRUNCATE: MUST(ftruncate(file, offset) == 0); break;
    case PUNCH_HOLE: MUST(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size) == 0); break;
    case LINK: MUST(link(subject->name.chars, new_name.chars) == 0); break;
    case RENAME: MUST(rename(subject->name.chars, new_name.chars) == 0); break;
    case CHMOD: MUST(fchmod(file, 0600 | (size & 0177)) == 0); break;
    case SET_XATTR: MUST(fsetxattr(file, "user.note", note, size % sizeof note, 0) == 0); break;
    case SET_TIMES: MUST(futimens(file, times) == 0); break;
    }
    close(file);
    if (edit == LINK || edit == RENAME) subject->name = new_name;
    subject->after_last_edit = status_of(subject->name.chars);
}

void hold_edited_file(int index, enum edit edit, int offset, int size, Steps *meanwhile) {
    struct lane_file *subject = &lane_files[index];
    if (subject->name.chars[0] == '\0') {
        subject->name = fresh_name();
        close(create_file(subject->name.chars));
        edit_lane_file(subject, WRITE, draw(offset + 1), 2 * size);
    } else {
        observe_identity("before the edit", subject->after_last_edit, status_of(subject->name.chars));
    }
    edit_lane_file(subject, edit, offset, size);
    meanwhile();
    observe_lane_file(subject);
}

void hold_open_file(enum fate fate, bool appending, int size, Steps *meanwhile) {
    struct text folder = fresh_name();
    struct text name = text("%s/first", folder.chars);
    struct text other_name = text("%s/second", folder.chars);
    MUST(mkdir(folder.chars, 0700) == 0);
    int file = fate == NEVER_NAMED ? open(folder.chars, O_TMPFILE | O_EXCL | O_RDWR, 0600) : create_file(name.chars);
    MUST(write_drawn(file, size) == size);
    MUST(lseek(file, draw(size), SEEK_SET) >= 0);
    if (appending) MUST(fcntl(file, F_SETFL, O_APPEND) == 0);
    if (fate == DELETED || fate == REPLACED) MUST(unlink(name.chars) == 0);
    if (fate == REPLACED) close(create_file(name.chars));
    if (fate == RENAMED) MUST(rename(name.chars, other_name.chars) == 0);
    struct stat file_before = status_of_open(file);
    struct stat folder_before = status_of(folder.chars);
    meanwhile();

    struct stat file_after = status_of_open(file);
    struct stat folder_after = status_of(folder.chars);
    // A known difference: a restore must delete the file again, and no call can set these two change times back.
    if (file_before.st_nlink == 0) {
        file_after.st_ctim = file_before.st_ctim;
        folder_after.st_ctim = folder_before.st_ctim;
    }
    observe_identity("file", file_before, file_after);
    observe_identity("folder", folder_before, folder_after);
    observe("the rest has %s", read_to_end(file).chars);
    MUST(lseek(file, 0, SEEK_SET) == 0);
    MUST(write_drawn(file, 10) == 10);
    observe("a write at the start ended at %ld", lseek(file, 0, SEEK_CUR));
    struct text by_number = text("/proc/self/fd/%d", file);
    struct text last_name = text("%s/third", folder.chars);
    long linked = outcome(linkat(AT_FDCWD, by_number.chars, AT_FDCWD, last_name.chars, AT_SYMLINK_FOLLOW));
    observe("giving it a name returned %s", describe(linked).chars);
    close(file);
}

void hold_system_path(const char *path, Steps *meanwhile) {
    struct stat before = status_of(path);
    meanwhile();
    observe_identity("path", before, status_of(path));
}
