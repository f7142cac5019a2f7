// Folders, as `find` and `tar` walk them.
#include "support.h"

#include <dirent.h>

static struct text entry_name(struct text folder, int index) {
    // Names of many lengths fill the folder's blocks unevenly.
    return text("%s/%0*d", folder.chars, 1 + index % 40, index);
}

// Returns false at the end of the listing.
static bool count_next_entry(DIR *listing, int *times_seen) {
    struct dirent *entry = readdir(listing);
    if (entry == NULL) return false;
    if (entry->d_name[0] != '.') times_seen[atoi(entry->d_name)]++;
    return true;
}

void hold_listing(bool in_memory, int count, Steps *meanwhile) {
    struct text folder = text("%s/listing-XXXXXX", in_memory ? "/dev/shm" : ".");
    int *times_seen = calloc(count, sizeof *times_seen);
    MUST(mkdtemp(folder.chars) != NULL);
    // Links are cheaper than files, and it takes many names to fill the C library's buffer.
    close(create_file(entry_name(folder, 0).chars));
    for (int i = 1; i < count; i++) MUST(link(entry_name(folder, 0).chars, entry_name(folder, i).chars) == 0);
    struct stat before = status_of(folder.chars);
    DIR *listing = opendir(folder.chars);
    MUST(listing != NULL);
    for (int left = draw(count); left > 0; left--) count_next_entry(listing, times_seen);
    meanwhile();

    while (count_next_entry(listing, times_seen)) continue;
    int seen_once = 0;
    for (int i = 0; i < count; i++) seen_once += times_seen[i] == 1;
    observe("%d names came once", seen_once);
    // A known difference: /dev/shm is made anew on each host, with other numbers and change times.
    if (!in_memory) observe_identity("folder", before, status_of(folder.chars));
    closedir(listing);
    for (int i = 0; i < count; i++) MUST(unlink(entry_name(folder, i).chars) == 0);
    MUST(rmdir(folder.chars) == 0);
    free(times_seen);
}

static bool is_same_file(struct stat one, struct stat other) {
    return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

// Archivers take equal numbers for the same file, so an old number must never come to mean another.
void hold_hard_links(int count, Steps *meanwhile) {
    struct text folder = fresh_name();
    struct stat *before = calloc(count, sizeof *before);
    MUST(mkdir(folder.chars, 0700) == 0);
    for (int i = 0; i < count; i++) {
        struct text name = entry_name(folder, i);
        bool is_link = i > 0 && draw(3) == 0;
        if (is_link) MUST(link(entry_name(folder, draw(i)).chars, name.chars) == 0);
        if (!is_link) close(create_file(name.chars));
        before[i] = status_of(name.chars);
    }
    meanwhile();

    // The second half are new files, which must be like none of the old.
    for (int i = count; i < 2 * count; i++) close(create_file(entry_name(folder, i).chars));
    int right = 0;
    int wrong = 0;
    for (int i = 0; i < 2 * count; i++) {
        struct stat after = status_of(entry_name(folder, i).chars);
        for (int j = 0; j < count; j++) {
            if (!is_same_file(after, before[j])) continue;
            bool was_same = i < count && is_same_file(before[i], before[j]);
            right += was_same;
            wrong += !was_same;
        }
    }
    observe("old numbers name the same file %d times, and another %d times", right, wrong);
    free(before);
}
