// Notes on inodes and folders, without what differs between file systems.
#pragma once
#include "cases.h"
#include <dirent.h>

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define STATUS(call, ...)                            \
    ({                                               \
        struct stat status;                          \
        if (CALL(call, __VA_ARGS__, &status) == 0)   \
            note_status(__LINE__, &status);          \
    })
#define CONTENT(fd) BYTES(buffer, CALL(pread64, fd, buffer, sizeof buffer, 0))
#define LIST(path) note_listing(__LINE__, path)

static inline void note_status(int line, const struct stat *status) {
    int is_folder = S_ISDIR(status->st_mode);
    note_at(line, "  mode %o, %ld links, %ld bytes, owner %d:%d", status->st_mode, is_folder ? 0 : status->st_nlink,
            is_folder ? 0 : status->st_size, status->st_uid, status->st_gid);
}

static inline void note_listing(int line, const char *path) {
    struct dirent **entries;
    int count = note_result(line, "  entries", scandir(path, &entries, NULL, alphasort), 1);
    for (int index = 0; index < count; index++)
        note_at(line, "  %s, of type %d", entries[index]->d_name, entries[index]->d_type);
}
