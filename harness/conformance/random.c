// Random calls that never block, on a few descriptors and paths. The message holds the seed.
#include "files.h"
#include "sockets.h"

#define CALLS 400
#define ONE_OF(...) ({ long choices[] = {__VA_ARGS__}; choices[below(COUNT(choices))]; })

enum { FIRST = 5, POOL = 8 };
static uint64_t state;

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % limit;
}

static int any_descriptor(void) {
    return FIRST + below(POOL);
}

static const char *any_path(void) {
    static const char *paths[] = {"a", "b", "c", "a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "a/", "b/", "a/../b",
            "b/.", "c/c/"};
    return paths[below(COUNT(paths))];
}

static void play(void (*step)(int fd, int other, int size)) {
    state = argument, signal(SIGPIPE, SIG_IGN);
    for (int index = 0; index < CALLS; index++) {
        int fd = any_descriptor(), other = any_descriptor(), size = ONE_OF(0, 1, 3, 8, 8, 20);
        for (int at = 0; at < size; at++)
            buffer[at] = 'a' + below(26);
        NOTE("  fd %d, other %d, size %d", fd, other, size);
        step(fd, other, size);
        RAW(close_range, FIRST + POOL, ~0U, 0);
    }
}

static void lock_step(int fd, int size) {
    int command = ONE_OF(F_SETLK, F_OFD_SETLK, F_OFD_SETLK), type = below(3), start = below(20);
    struct flock range = {type, SEEK_SET, start, size};
    NOTE("  command %d, type %d, start %d", command, type, start), CALL(fcntl, fd, command, &range);
}

static void file_step(int fd, int other, int size) {
    const char *path = any_path(), *second = any_path();
    long offset = ONE_OF(0, 2, 9, PAGE - 3, PAGE + 1), choice = below(3);
    long flags = choice | ONE_OF(0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_TRUNC, O_APPEND, O_DIRECTORY, O_NOFOLLOW);
    NOTE("  path %s, second %s, offset %ld, choice %ld, flags %#lo", path, second, offset, choice, flags);
    switch (below(26)) {
    case 0 ... 3: close(fd), CALL(open, path, flags, 0644); break;
    case 4: CALL(close, fd); break;
    case 5: CALL(dup2, fd, other); break;
    case 6: READ(fd, size); break;
    case 7: CALL(write, fd, buffer, size); break;
    case 8: CALL(pwrite64, fd, buffer, size, offset); break;
    case 9: CONTENT(fd); break;
    case 10: CALL(ftruncate, fd, offset); break;
    case 11: CALL(mkdir, path, 0755); break;
    case 12: CALL(rmdir, path); break;
    case 13: CALL(unlink, path); break;
    case 14: CALL(renameat2, AT_FDCWD, path, AT_FDCWD, second, choice); break;
    // No link leads upwards, so every path stays within the folder.
    case 15: CALL(symlink, strstr(second, "..") || second[strlen(second) - 1] == '/' ? "a" : second, path); break;
    case 16: CALL(link, path, second); break;
    case 17: STATUS(stat, path), STATUS(lstat, second); break;
    case 18: STATUS(fstat, fd), LIST(path); break;
    case 19: BYTES(buffer, CALL(readlink, path, buffer, 99)); break;
    case 20: CALL(flock, fd, LOCK_NB | (choice == 2 ? LOCK_UN : LOCK_SH + choice)); break;
    case 21: lock_step(fd, size); break;
    case 22: CALL(truncate, path, offset); break;
    case 23: CALL(copy_file_range, fd, &offset, other, NULL, size, 0); break;
    case 24: CALL(sendfile, other, fd, &offset, size); break;
    default:
        if (getdents64(fd, buffer, 0) < 0 && errno == ENOTDIR)
            CALL(lseek, fd, offset - 2, choice);
    }
}

CASE(files) {
    play(file_step);
}

static void epoll_step(int fd, int other) {
    int operation = ONE_OF(EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL),
        events = ONE_OF(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLRDHUP);
    events |= ONE_OF(0, events == EPOLLIN ? EPOLLET : 0, EPOLLONESHOT);
    NOTE("  operation %d, events %#x", operation, events);
    CALL(epoll_ctl, fd, operation, other, (&(struct epoll_event){events, {.u64 = other}}));
}

static int compare_events(const void *one, const void *other) {
    return memcmp(one, other, sizeof(struct epoll_event));
}

// In no order, as wakings that come to nothing have a part in the kernel's.
static void collect(int epoll) {
    long count = CALL(epoll_wait, epoll, buffer, 99, 0);
    qsort(buffer, count, sizeof(struct epoll_event), compare_events), BYTES(buffer, count * sizeof(struct epoll_event));
}

static void stream_step(int fd, int other, int size) {
    static int epoll = FIRST + POOL - 1;
    int pair[2], choice = below(3), type = ONE_OF(SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM),
        flags = ONE_OF(0, 0, MSG_PEEK, MSG_TRUNC, MSG_WAITALL);
    if (fcntl(epoll, F_GETFD) < 0)
        pair[0] = epoll_create1(0), dup2(pair[0], epoll), close(pair[0]);
    NOTE("  choice %d, type %d", choice, type);
    if (fd == epoll || other == epoll)
        return collect(epoll);
    switch (below(20)) {
    case 0: close(fd), close(other), CALL(pipe2, pair, O_NONBLOCK); break;
    case 1 ... 2: close(fd), close(other), CALL(socketpair, AF_UNIX, type | SOCK_NONBLOCK, 0, pair); break;
    case 3: close(fd), choice ?: CALL(eventfd2, size, EFD_NONBLOCK); break;
    case 4 ... 8: CALL(write, fd, buffer, size % 20 ?: 7); break;
    case 9 ... 10: READ(fd, size); break;
    case 11 ... 12: RECEIVE_MESSAGE(fd, size, choice * 12, flags); break;
    // Sockets that carry each other are collected by the kernel at a time of its own.
    case 13: SEND_FILES(fd, "rights", RAW(getsockname, other, buffer,
            NUMBER(0)) && errno == ENOTSOCK ? other : 0); break;
    case 14: choice ? UNREAD(fd) : CALL(shutdown, fd, type % 3); break;
    case 15: EVENTS(fd); break;
    case 16 ... 17: epoll_step(epoll, other); break;
    default: collect(epoll);
    }
}

CASE(streams) {
    play(stream_step);
}

static void connection_step(int fd, int other, int size) {
    int type = argument % 3 == 0 ? SOCK_STREAM : argument % 3 == 1 ? SOCK_SEQPACKET : SOCK_DGRAM, choice = below(3);
    const char *name = (const char *[]){"a", "@b", "@c"}[choice];
    struct address address = unix_address(name);
    NOTE("  name %s", name);
    switch (below(20)) {
    case 0 ... 1: CALL(socket, AF_UNIX, type | SOCK_NONBLOCK, 0); break;
    case 2 ... 3: fd = CALL(socket, AF_UNIX, type | SOCK_NONBLOCK, 0), BIND(fd, address); break;
    case 4 ... 5: CALL(close, fd); break;
    case 6 ... 7: CALL(listen, fd, 999); break;
    case 8 ... 9: CONNECT(fd, address); break;
    case 10: CALL(accept4, fd, NULL, NULL, SOCK_NONBLOCK); break;
    case 11: SEND_TO(fd, "addressed", address); break;
    case 12: CALL(write, fd, buffer, size + 1); break;
    case 13 ... 15: RECEIVE_MESSAGE(fd, size, 0, 0); break;
    case 16: NAME(getpeername, fd), NAME(getsockname, fd); break;
    case 17: size ? CALL(unlink, "a") : CALL(shutdown, fd, choice); break;
    default: EVENTS(fd);
    }
}

CASE(connections) {
    play(connection_step);
}
