// The descriptor table, and what every kind of descriptor says to the general calls.
#include "cases.h"
#include <dirent.h>
#include <sys/inotify.h>
#include <sys/timerfd.h>

CASE(duplicates) {
    int file = make_file("file", "0123456789"), copy = CALL(dup, file);
    READ(file, 2), READ(copy, 2);
    CALL(dup, CLOSED), CALL(dup, -1);
    CALL(dup2, file, file), CALL(dup2, CLOSED, CLOSED), CALL(dup2, file, 40), CALL(dup2, file, -1);
    CALL(dup2, CLOSED, 40), READ(40, 1);
    CALL(dup3, file, file, 0), CALL(dup3, file, 41, O_NONBLOCK), CALL(dup3, file, 41, O_CLOEXEC);
    CALL(fcntl, 41, F_GETFD), CALL(dup2, file, 41), CALL(fcntl, 41, F_GETFD);
    CALL(fcntl, file, F_DUPFD, 40), CALL(fcntl, file, F_DUPFD, -1);
    CALL(fcntl, CALL(fcntl, file, F_DUPFD_CLOEXEC, 0), F_GETFD);
    CALL(close, copy), CALL(close, copy), CALL(close, -1), CALL(dup, file);
}

CASE(ranges) {
    for (int fd = 20; fd < 25; fd++)
        dup2(0, fd);
    CALL(close_range, 22, 21, 0), CALL(close_range, 20, 21, 64);
    CALL(close_range, 20, 21, CLOSE_RANGE_CLOEXEC), CALL(close_range, 23, ~0U, 0);
    for (int fd = 20; fd < 25; fd++)
        CALL(fcntl, fd, F_GETFD);
}

CASE(flags) {
    int file = make_file("file", ""), copy = dup(file);
    CALL(fcntl, file, F_SETFL, O_APPEND | O_NONBLOCK | O_WRONLY | O_TRUNC), CALL(fcntl, copy, F_GETFL);
    CALL(ioctl, file, FIONBIO, NUMBER(0)), CALL(fcntl, copy, F_GETFL), CALL(ioctl, file, FIONBIO, BAD_ADDRESS);
    CALL(ioctl, file, FIOCLEX), CALL(fcntl, file, F_GETFD), CALL(fcntl, copy, F_GETFD);
    CALL(ioctl, file, FIONCLEX), CALL(fcntl, file, F_GETFD);
    CALL(fcntl, file, F_SETFD, 0xff), CALL(fcntl, file, F_GETFD), CALL(fcntl, file, 9999), CALL(fcntl, CLOSED, F_GETFL);
    int flags[] = {O_RDONLY | O_CLOEXEC, O_WRONLY | O_SYNC, O_RDWR | O_NOFOLLOW | O_NOCTTY, O_PATH | O_RDWR, O_ACCMODE,
            1 << 29};
    for (int index = 0; index < COUNT(flags); index++)
        CALL(fcntl, CALL(open, "file", flags[index]), F_GETFL);
}

CASE(the_limit) {
    struct rlimit old, low;
    int pair[2], next = fill_table();
    getrlimit(RLIMIT_NOFILE, &old);
    low = (struct rlimit){next + 2, old.rlim_max};
    CALL(setrlimit, RLIMIT_NOFILE, &low);
    CALL(pipe, pair), CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, pair), CALL(dup, 0), CALL(dup, 0);
    CALL(open, "new", O_CREAT | O_RDWR, 0600), CALL(access, "new", F_OK), CALL(eventfd, 0);
    CALL(dup2, 0, next + 2), CALL(fcntl, 0, F_DUPFD, next + 2), CALL(fcntl, 0, F_DUPFD, next + 1);
    setrlimit(RLIMIT_NOFILE, &old);
}

static void probe(int fd) {
    struct stat status;
    char link[32];
    CALL(fcntl, fd, F_GETFL), CALL(fcntl, fd, F_GETFD), CALL(fcntl, fd, F_SETFL, O_NONBLOCK), EVENTS(fd);
    CALL(fstat, fd, &status), SHOW(status.st_mode & S_IFMT);
    CALL(read, fd, buffer, 4), CALL(write, fd, "abcd", 4), CALL(pread64, fd, buffer, 8, 0);
    CALL(pwrite64, fd, "a", 1, 0);
    CALL(lseek, fd, 1, SEEK_SET), CALL(ftruncate, fd, 0), CALL(fsync, fd), CALL(fchdir, fd);
    SHOW(isatty(fd)), CALL(fcntl, fd, F_GETPIPE_SZ), CALL(getdents64, fd, buffer, 8);
    CALL(listen, fd, 1), CALL(epoll_wait, fd, buffer, 1, 0), CALL(timerfd_gettime, fd, buffer);
    CALL(epoll_ctl, epoll_create1(0), EPOLL_CTL_ADD, fd, buffer + PAGE);
    CALL(openat, fd, "missing", O_RDONLY), CALL(flock, fd, LOCK_SH);
    TRY(mmap, NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0);
    sprintf(link, "/proc/self/fd/%d", fd);
    long length = readlink(link, buffer, 200);
    buffer[length < 0 ? 0 : length] = 0;
    BYTES(buffer, strcspn(buffer, "0123456789"));
}

#define PROBE(fd) (NOTE("  %s:", #fd), probe(fd))

CASE(every_kind) {
    int ends[2];
    CALL(pipe, ends);
    PROBE(ends[0]), PROBE(ends[1]);
    PROBE(make_file("file", "content")), PROBE(open(".", O_RDONLY)), PROBE(open("file", O_PATH));
    PROBE(open("/dev/null", O_RDWR)), PROBE(open("/dev/zero", O_RDWR)), PROBE(open("/dev/full", O_RDWR));
    PROBE(socket(AF_UNIX, SOCK_STREAM, 0)), PROBE(memfd_create("memory", 0));
    PROBE(eventfd(0, 0)), PROBE(epoll_create1(0)), PROBE(timerfd_create(CLOCK_MONOTONIC, 0));
    PROBE(RAW(signalfd4, -1, &(uint64_t){0}, 8, 0)), PROBE(inotify_init()), PROBE(CLOSED);
}

CASE(vectors) {
    int file = make_file("file", "");
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cdef", 4}}, in[] = {{buffer, 1}, {buffer + 1, 20}};
    CALL(writev, file, out, 3), CALL(pwritev, file, out, 3, 8), CALL(pwritev2, file, out, 1, -1, -1, 0);
    CALL(pwritev2, file, out, 1, 14, 0, 0), BYTES(buffer, CALL(preadv, file, in, 2, 1));
    BYTES(buffer, CALL(preadv2, file, in, 1, -1, -1, 0)), BYTES(buffer, CALL(preadv2, file, in, 2, 10, 0, 0));
    BYTES(buffer, CALL(readv, file, in, 2));
    CALL(readv, file, in, 1025), CALL(readv, file, in, -1), CALL(readv, file, BAD_ADDRESS, 1);
    CALL(readv, CLOSED, BAD_ADDRESS, 1);
    CALL(writev, file, (&(struct iovec){buffer, -1}), 1), CALL(writev, file, (&(struct iovec){BAD_ADDRESS, 1}), 1);
    CALL(preadv, file, in, 1, -1), CALL(pread64, file, buffer, 1, -1), CALL(pread64, file, BAD_ADDRESS, 1, 0);
    CALL(read, file, buffer, -1), CALL(write, file, NULL, 0), CALL(read, CLOSED, buffer, -1);
    CALL(readv, eventfd(0, 0), NULL, 0), CALL(writev, socket(AF_UNIX, SOCK_DGRAM, 0), NULL, 0);
}

CASE(listed_in_proc) {
    int ends[2];
    char link[32];
    dup2(make_file("file", "through the link"), 30);
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder));)
        NOTE("  %s, of type %d", entry->d_name, entry->d_type);
    closedir(folder);
    unlink("file");
    BYTES(buffer, CALL(readlink, "/proc/self/fd/30", buffer, 200));
    READ(CALL(open, "/dev/fd/30", O_RDONLY), 99), CALL(open, "/proc/self/fd/31", O_RDONLY);
    CALL(pipe, ends);
    sprintf(link, "/proc/self/fd/%d", ends[0]);
    WRITE(CALL(open, link, O_WRONLY), "reopened"), READ(ends[0], 99);
}

CASE(inotify) {
    int fd = CALL(inotify_init1, IN_NONBLOCK | IN_CLOEXEC);
    close(make_file("file", ""));
    CALL(inotify_init), CALL(inotify_init1, 1);
    CALL(inotify_add_watch, fd, "file", IN_MODIFY), CALL(inotify_add_watch, fd, ".", IN_CREATE);
    CALL(inotify_add_watch, fd, "./file", IN_ATTRIB), CALL(inotify_add_watch, fd, "missing", IN_MODIFY);
    CALL(inotify_add_watch, 0, ".", IN_CREATE), READ(fd, 99), UNREAD(fd), CALL(inotify_rm_watch, fd, 1);
}

CASE(randomness) {
    CALL(getrandom, buffer, 13, 0), CALL(getrandom, buffer + 16, 13, 1), SHOW(memcmp(buffer, buffer + 16, 13) != 0);
    CALL(getrandom, NULL, 0, 0), CALL(getrandom, BAD_ADDRESS, 4, 0);
    CALL(read, open("/dev/urandom", O_RDONLY), buffer, 100);
}
