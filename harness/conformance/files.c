// Opening files, their bytes and attributes, seals and locks.
#include "files.h"
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/statfs.h>

static int has_fchmodat2;

void prepare(void) {
    has_fchmodat2 = RAW(fchmodat2, -1, "", 0, 0) < 0 && errno != ENOSYS;
}

CASE(opening) {
    mkdir("folder", 0755), RAW(symlink, "file", "link"), RAW(symlink, "target", "dangling");
    RAW(symlink, "loop", "loop");
    CALL(open, "file", O_RDONLY), STATUS(fstat, CALL(creat, "file", 07777)), CALL(open, "file", O_CREAT | O_EXCL, 0);
    CALL(open, "file/", O_RDONLY), CALL(open, "file/x", O_CREAT, 0), CALL(open, "new/", O_CREAT, 0);
    CALL(open, "file", O_DIRECTORY);
    CALL(open, "folder", O_WRONLY), CALL(open, "folder", O_CREAT, 0), CALL(open, "folder/../folder/.", O_DIRECTORY);
    CALL(open, "", 0);
    CALL(open, "link", O_NOFOLLOW), STATUS(fstat, CALL(open, "link", O_PATH | O_NOFOLLOW)), CALL(open, "loop", 0);
    CALL(open, "dangling", O_CREAT | O_EXCL, 0600), CALL(open, "dangling", O_CREAT, 0600), STATUS(stat, "target");
    CALL(open, BAD_ADDRESS, 0), CALL(openat, CLOSED, "file", 0), CALL(openat, CLOSED, "/dev/null", 0);
    CALL(open, "/dev/tty", O_RDWR);
    memset(buffer, 'a', 5000), CALL(open, buffer, 0), buffer[256] = 0, CALL(open, buffer, 0), buffer[255] = 0;
    CALL(creat, buffer, 0);
    SHOW(CALL(umask, 0177)), STATUS(fstat, CALL(open, "private", O_CREAT, 0777)), CALL(umask, 022);
}

CASE(temporary_files) {
    char link[32];
    int fd = CALL(open, ".", O_TMPFILE | O_RDWR, 0640), removed = make_file("removed", "still here");
    CALL(open, ".", O_TMPFILE | O_RDONLY, 0), CALL(open, "removed", O_TMPFILE | O_RDWR, 0), WRITE(fd, "text");
    STATUS(fstat, fd), LIST(".");
    sprintf(link, "/proc/self/fd/%d", fd), CALL(linkat, AT_FDCWD, link, AT_FDCWD, "named", AT_SYMLINK_FOLLOW);
    STATUS(stat, "named");
    CALL(unlink, "removed"), STATUS(fstat, removed), CONTENT(removed);
    sprintf(link, "/proc/self/fd/%d", removed), CALL(linkat, AT_FDCWD, link, AT_FDCWD, "back", AT_SYMLINK_FOLLOW);
}

#define OPEN2(folder, path, flags, rules) CALL(openat2, folder, path, (&(struct open_how){flags, 0, rules}), 24)

CASE(restricted_paths) {
    mkdir("jail", 0755), make_file("jail/file", "inside"), make_file("file", "outside");
    RAW(symlink, "/file", "jail/absolute"), RAW(symlink, "../file", "jail/up"), RAW(symlink, "file", "jail/near");
    int jail = open("jail", O_PATH);
    for (long *rules = (long[]){0, RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_SYMLINKS, -1}; *rules >= 0; rules++)
        for (char **path = (char *[]){"file", "../file", "absolute", "up", "near", "../jail/file", NULL}; *path; path++)
            NOTE("  %s, %ld", *path, *rules), READ(OPEN2(jail, *path, 0, *rules), 99);
    OPEN2(jail, "file", 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT), OPEN2(jail, "file", 0, 1 << 20);
    OPEN2(jail, "file", 1L << 40, 0);
    OPEN2(AT_FDCWD, "/proc/self/fd/0", 0, RESOLVE_NO_MAGICLINKS), OPEN2(CLOSED, "/dev/null", 0, 0);
    CALL(openat2, jail, "file", buffer, 8), CALL(openat2, jail, "file", (&(struct open_how){0, 0644, 0}), 24);
}

CASE(bytes) {
    int fd = make_file("file", "0123456789"), appender = open("file", O_WRONLY | O_APPEND),
        reader = open("file", O_RDONLY);
    CALL(lseek, fd, -3, SEEK_END), UNREAD(fd), READ(fd, 99), READ(fd, 99), CALL(lseek, fd, -11, SEEK_CUR);
    CALL(lseek, fd, 0, 9);
    CALL(lseek, fd, 3, SEEK_DATA), CALL(lseek, fd, 3, SEEK_HOLE), CALL(lseek, fd, 10, SEEK_DATA);
    CALL(lseek, fd, INT64_MAX, SEEK_END);
    CALL(lseek, fd, 2 * PAGE - 2, SEEK_SET), WRITE(fd, ""), STATUS(fstat, fd), WRITE(fd, "across"), CONTENT(fd);
    CALL(ftruncate, fd, 4), WRITE(appender, "end"), CALL(pwrite64, appender, "!", 1, 0);
    CALL(lseek, appender, 0, SEEK_CUR), CONTENT(fd);
    CALL(truncate, "file", 12), CONTENT(reader), WRITE(reader, "a"), READ(appender, 1), CALL(ftruncate, reader, 0);
    CALL(ftruncate, fd, -1);
    CALL(truncate, ".", 0), CALL(truncate, "missing", 0), CALL(truncate, "/dev/null", 0);
    CALL(pwrite64, fd, "ab", 2, INT64_MAX);
    CALL(fallocate, fd, 0, 10, 10), CALL(fallocate, fd, FALLOC_FL_KEEP_SIZE, 0, 99);
    CALL(fallocate, fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 1, 2), CONTENT(fd), CALL(fallocate, fd, 0, 0, 0);
    CALL(fallocate, reader, 0, 0, 1);
    CALL(fsync, fd), CALL(fdatasync, reader), CALL(open, "file", O_WRONLY | O_TRUNC), CONTENT(fd);
    CALL(pwrite64, fd, "far", 3, 1L << 32), STATUS(fstat, fd);
    BYTES(buffer, CALL(pread64, fd, buffer, 9, (1L << 32) - 2));
    CALL(fadvise64, fd, 0, 0, 0), CALL(readahead, reader, 0, 1), CALL(sync_file_range, fd, 0, 0, 0), CALL(syncfs, fd);
}

CASE(attributes) {
    struct stat status, other;
    struct statx extended;
    struct statfs system;
    int fd = make_file("file", "abc");
    RAW(symlink, "file", "link"), STATUS(stat, "link"), STATUS(lstat, "link"), STATUS(stat, "missing");
    STATUS(stat, "/dev/null");
    CALL(stat, "file", BAD_ADDRESS), CALL(newfstatat, fd, "", &status, 0);
    CALL(newfstatat, AT_FDCWD, "file", &status, 1), STATUS(fstat, AT_FDCWD);
    CALL(newfstatat, fd, "", &status, AT_EMPTY_PATH), stat(".", &other), SHOW(status.st_dev == other.st_dev);
    SHOW(status.st_ino == other.st_ino);
    CALL(statx, AT_FDCWD, "link", 0, STATX_BASIC_STATS, &extended), SHOW(extended.stx_mask & STATX_BASIC_STATS);
    SHOW(extended.stx_mode);
    SHOW(extended.stx_size), SHOW(extended.stx_ino == status.st_ino);
    SHOW(extended.stx_mtime.tv_sec == status.st_mtime), SHOW(status.st_blocks);
    CALL(statfs, "file", &system), SHOW(system.f_type), CALL(fstatfs, fd, &system), SHOW(system.f_namelen);
    CALL(statfs, "missing", &system);
    CALL(fstatfs, memfd_create("memory", 0), &system), SHOW(system.f_type), CALL(fstatfs, channel, &system);
    SHOW(system.f_type);
    CALL(statfs, "/proc/self", &system), SHOW(system.f_type);
    CALL(chmod, "link", 0170751), STATUS(fstat, fd), CALL(fchmod, fd, 04755), CALL(chown, "file", -1, -1);
    STATUS(fstat, fd);
    CALL(fchmodat, AT_FDCWD, "file", 0600), CALL(chmod, "missing", 0), CALL(fchmod, open("file", O_PATH), 0);
    CALL(fchown, fd, getuid(), getgid()), CALL(lchown, "link", -1, getgid());
    CALL(fchownat, AT_FDCWD, "file", -1, -1, 1);
    if (has_fchmodat2)
        CALL(fchmodat2, AT_FDCWD, "link", 0, AT_SYMLINK_NOFOLLOW), CALL(fchmodat2, fd, "", 0640, AT_EMPTY_PATH),
            STATUS(fstat, fd);
    else
        NOTE("fchmodat2() is newer than this kernel");
    CALL(access, "file", R_OK | W_OK), CALL(access, "file", X_OK), CALL(access, "file", 8);
    CALL(faccessat, AT_FDCWD, "missing", F_OK);
    CALL(faccessat2, AT_FDCWD, "link", X_OK, AT_SYMLINK_NOFOLLOW), CALL(faccessat2, AT_FDCWD, "file", F_OK, 1);
    CALL(getxattr, "missing", "system.posix_acl_access", buffer, 9);
    CALL(lgetxattr, "file", "security.none", buffer, 9);
    CALL(fgetxattr, fd, "security.none", buffer, 9), TRY(listxattr, "file", buffer, 999);
    TRY(llistxattr, "link", buffer, 999), TRY(flistxattr, fd, buffer, 999);
}

CASE(times) {
    struct stat status;
    int fd = make_file("file", "");
    CALL(utimensat, AT_FDCWD, "file", ((struct timespec[]){{1, 2}, {3, 4}}), 0);
    CALL(utimensat, fd, NULL, ((struct timespec[]){{0, UTIME_OMIT}, {5, 6}}), 0), fstat(fd, &status);
    BYTES(&status.st_atim, 32);
    CALL(utimensat, fd, NULL, ((struct timespec[]){{0, -1}, {0, 0}}), 0), CALL(utimensat, AT_FDCWD, NULL, NULL, 0);
    CALL(utimensat, AT_FDCWD, "missing", NULL, 0), WRITE(fd, "a"), fstat(fd, &status), SHOW(status.st_atime);
    SHOW(status.st_mtime > 5);
}

CASE(seals) {
    int plain = CALL(memfd_create, "plain", MFD_CLOEXEC);
    CALL(memfd_create, "a", 1 << 20), CALL(memfd_create, BAD_ADDRESS, 0);
    CALL(memfd_create, memset(buffer, 'a', 300), 0);
    STATUS(fstat, plain), CALL(fcntl, plain, F_GET_SEALS), CALL(fcntl, plain, F_ADD_SEALS, F_SEAL_GROW);
    CALL(fcntl, 0, F_GET_SEALS);
    for (int seal = F_SEAL_SEAL; seal <= F_SEAL_FUTURE_WRITE; seal <<= 1) {
        int fd = CALL(memfd_create, "sealed", MFD_ALLOW_SEALING);
        WRITE(fd, "0123"), CALL(fcntl, fd, F_ADD_SEALS, 1 << 20), CALL(fcntl, fd, F_ADD_SEALS, seal);
        CALL(fcntl, fd, F_GET_SEALS);
        CALL(pwrite64, fd, "a", 1, 0), WRITE(fd, "more"), CALL(ftruncate, fd, 2), CALL(ftruncate, fd, 20);
        CALL(fallocate, fd, 0, 0, 30);
        CALL(fallocate, fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 0, 1), CONTENT(fd);
        TRY(mmap, NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
        long shared = TRY(mmap, NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        CALL(fcntl, fd, F_ADD_SEALS, F_SEAL_WRITE), munmap((void *)shared, PAGE);
        CALL(fcntl, fd, F_ADD_SEALS, F_SEAL_WRITE);
    }
}

static void lock(int line, int fd, int command, int type, int whence, long start, long length) {
    struct flock range = {type, whence, start, length};
    if (note_result(line, "fcntl(a lock)", fcntl(fd, command, &range),
            1) == 0 && (command == F_GETLK || command == F_OFD_GETLK))
        note_at(line, "  type %d, %ld bytes at %ld, own %d", range.l_type, range.l_len, range.l_start,
                range.l_pid == getpid());
}

#define LOCK(fd, command, type, start, length) lock(__LINE__, fd, command, type, SEEK_SET, start, length)

CASE(locks_on_ranges) {
    int fd = make_file("file", "0123456789"), other = open("file", O_RDWR), reader = open("file", O_RDONLY);
    LOCK(fd, F_SETLK, F_WRLCK, 0, 10), LOCK(other, F_GETLK, F_WRLCK, 0, 0), LOCK(other, F_OFD_GETLK, F_RDLCK, 5, 1);
    LOCK(fd, F_SETLK, F_WRLCK, 10, 5), LOCK(other, F_OFD_GETLK, F_RDLCK, 5, 1), LOCK(fd, F_SETLK, F_RDLCK, 6, -2);
    LOCK(other, F_OFD_GETLK, F_WRLCK, 5, 0), LOCK(other, F_OFD_SETLK, F_RDLCK, 4, 2);
    LOCK(other, F_OFD_SETLK, F_RDLCK, 4, 3);
    lock(__LINE__, fd, F_SETLK, F_UNLCK, SEEK_END, -2, 0), LOCK(other, F_OFD_GETLK, F_WRLCK, 7, 0);
    LOCK(fd, F_GETLK, F_WRLCK, 0, 0);
    IN_CHILD LOCK(fd, F_SETLK, F_RDLCK, 0, 1), LOCK(fd, F_SETLK, F_WRLCK, 20, 1), LOCK(fd, F_GETLK, F_WRLCK, 1, 1);
    LOCK(fd, F_SETLK, F_WRLCK, 20, 1), LOCK(reader, F_SETLK, F_WRLCK, 0, 1), LOCK(fd, F_SETLK, 9, 0, 1);
    LOCK(fd, F_SETLK, F_RDLCK, -1, 1);
    LOCK(fd, F_GETLK, F_UNLCK, 0, 1), LOCK(fd, F_SETLK, F_RDLCK, INT64_MAX, 2);
    lock(__LINE__, fd, F_SETLK, F_RDLCK, 9, 0, 0);
    CALL(fcntl, fd, F_OFD_SETLK, (&(struct flock){.l_pid = 1})), close(reader), LOCK(other, F_OFD_GETLK, F_WRLCK, 0, 0);
}

static void *wait_for_range(void *fd) {
    return outcome(fcntl((long)fd, F_OFD_SETLKW, &(struct flock){F_WRLCK}));
}

CASE(locks_on_files) {
    int fd = make_file("file", ""), copy = dup(fd), other = open("file", O_RDWR);
    CALL(flock, fd, LOCK_SH), CALL(flock, other, LOCK_SH), CALL(flock, other, LOCK_EX | LOCK_NB);
    CALL(flock, copy, LOCK_EX | LOCK_NB);
    CALL(flock, fd, 0), close(fd), CALL(flock, other, LOCK_SH | LOCK_NB), LOCK(other, F_OFD_SETLK, F_WRLCK, 0, 0);
    pthread_t waiter = start(wait_for_range, copy);
    settle(), close(other), SHOW(finish(waiter)), close(copy), CALL(flock, open("file", O_RDONLY), LOCK_EX | LOCK_NB);
}
