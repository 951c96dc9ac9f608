// Descriptors and files that were made before the snapshot, and are looked at after it.
#include "files.h"
#include "sockets.h"
#include <sys/file.h>

static int queued[2], ended[2], broken[2], counter, semaphore, stream[2], packets[2], datagrams[2], half[2], orphan[2],
    reset[2];
static int listener, waiting[2], named, tcp_listener, tcp_client, tcp_server, udp, idle, credited[2];
static int file, same_file, appender, removed, memory, folder, path_only, locked, epoll, inner_epoll, edge, level,
    spent, closed_since;
static char *view;

#define WATCH(epoll, fd, events) epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.u64 = fd}})
#define PUT(fd, text) RAW(write, fd, text, sizeof text - 1)

static void prepare_pipes(void) {
    RAW(pipe2, queued, O_NONBLOCK), PUT(queued[1], "queued"), fcntl(queued[0], F_SETPIPE_SZ, 2 * PAGE);
    RAW(pipe2, ended, O_CLOEXEC), PUT(ended[1], "last"), close(ended[1]), RAW(pipe, broken), close(broken[0]);
    counter = eventfd(5, EFD_NONBLOCK), semaphore = eventfd(2, EFD_SEMAPHORE);
}

static void prepare_sockets(void) {
    int inner[2];
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, stream), RAW(pipe, inner), PUT(inner[1], "in flight");
    PUT(stream[0], "plain");
    send_control(stream[0], "rights", SCM_RIGHTS, inner, sizeof inner), close(inner[0]), close(inner[1]);
    PUT(stream[0], "tail");
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, packets), PUT(packets[0], "one"), PUT(packets[0], "");
    PUT(packets[0], "three");
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, datagrams), PUT(datagrams[0], "there");
    PUT(datagrams[1], "back");
    socketpair(AF_UNIX, SOCK_STREAM, 0, half), PUT(half[0], "last"), shutdown(half[0], SHUT_WR);
    socketpair(AF_UNIX, SOCK_STREAM, 0, orphan), PUT(orphan[1], "farewell"), close(orphan[1]);
    socketpair(AF_UNIX, SOCK_STREAM, 0, reset), PUT(reset[0], "unread"), close(reset[1]);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, credited), setsockopt(credited[1], SOL_SOCKET, SO_PASSCRED, NUMBER(1), 4);
    PUT(credited[0], "signed");
    listener = bound(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, unix_address("listener")), listen(listener, 9);
    for (int index = 0; index < 2; index++)
        waiting[index] = connected(AF_UNIX, SOCK_STREAM, unix_address("listener")),
            RAW(write, waiting[index], "ab" + index, 1);
    named = bound(AF_UNIX, SOCK_DGRAM, unix_address("@named"));
    idle = bound(AF_UNIX, SOCK_STREAM, unix_address("idle"));
    struct address to = address_of(named);
    RAW(sendto, bound(AF_UNIX, SOCK_DGRAM, unix_address("@source")), "letter", 6, 0, &to.bytes, to.length);
    tcp_listener = bound(AF_INET, SOCK_STREAM, loopback(AF_INET)), listen(tcp_listener, 9);
    tcp_client = connected(AF_INET, SOCK_STREAM, address_of(tcp_listener));
    tcp_server = accept(tcp_listener, NULL, NULL);
    PUT(tcp_client, "over tcp"), udp = bound(AF_INET, SOCK_DGRAM, loopback(AF_INET));
    PUT(connected(AF_INET, SOCK_DGRAM, address_of(udp)), "over udp");
}

static void prepare_files(void) {
    file = make_file("file", "0123456789"), same_file = dup(file), lseek(file, 3, SEEK_SET);
    appender = open("file", O_WRONLY | O_APPEND);
    removed = make_file("removed", "unlinked"), unlink("removed"), RAW(link, "file", "twin");
    memory = memfd_create("old", MFD_ALLOW_SEALING), PUT(memory, "sealed"), fcntl(memory, F_ADD_SEALS, F_SEAL_GROW);
    mkdir("tree", 0755), mkdir("tree/branch", 0755), close(make_file("tree/branch/leaf", "leaf"));
    RAW(symlink, "branch/leaf", "tree/link");
    folder = open("tree", O_RDONLY), path_only = open("tree/link", O_PATH | O_NOFOLLOW);
    locked = make_file("locked", ""), flock(locked, LOCK_EX);
    fcntl(locked, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET, 2, 3});
    fcntl(locked, F_OFD_SETLK, &(struct flock){F_RDLCK, SEEK_SET, 10, 0});
    int mapped = make_file("mapped", "on disk");
    view = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0), close(mapped);
}

static void prepare_watches(void) {
    epoll = epoll_create1(0), inner_epoll = epoll_create1(0), edge = eventfd(1, 0), level = eventfd(0, 0);
    spent = eventfd(1, 0);
    int first_name = eventfd(0, 0);
    WATCH(epoll, edge, EPOLLIN | EPOLLET), WATCH(epoll, spent, EPOLLIN | EPOLLONESHOT);
    WATCH(inner_epoll, level, EPOLLIN);
    WATCH(epoll, inner_epoll, EPOLLIN), WATCH(epoll, first_name, EPOLLIN), closed_since = first_name;
    if (RAW(kcmp, getpid(), getpid(), 0, 0, 0) == 0)
        closed_since = dup(first_name), close(first_name);
    epoll_wait(epoll, (void *)buffer, 9, 0);
}

void prepare(void) {
    signal(SIGPIPE, SIG_IGN), prepare_pipes(), prepare_sockets(), prepare_files(), prepare_watches();
}

CASE(the_table) {
    for (int fd = 0; fd < 70; fd++)
        if (fd != channel)
            NOTE("  %d: %d, flags %#x, events %#x", fd, fcntl(fd, F_GETFD), fcntl(fd, F_GETFL),
                    fd > 2 ? events_of(fd) : 0);
}

CASE(pipes_and_counters) {
    CALL(fcntl, queued[1], F_GETPIPE_SZ), WRITE(queued[1], " more"), READ(queued[0], 99), close(queued[1]);
    READ(queued[0], 99);
    READ(ended[0], 99), READ(ended[0], 99), WRITE(broken[1], "a"), READ(counter, 8), READ(counter, 8);
    READ(semaphore, 8), READ(semaphore, 8);
}

CASE(queued_messages) {
    RECEIVE_MESSAGE(stream[1], 2, 99, 0), READ(RECEIVE_MESSAGE(stream[1], 99, 99, 0), 99), READ(stream[1], 99);
    WRITE(stream[1], "new"), READ(stream[0], 99);
    for (int count = 0; count < 4; count++)
        READ(packets[1], 99);
    READ(datagrams[0], 99), READ(datagrams[1], 99), WRITE(datagrams[0], "new"), READ(datagrams[1], 99);
    RECEIVE_MESSAGE(named, 99, 0, 0), RECEIVE_MESSAGE(credited[1], 99, 99, 0);
}

CASE(connections_that_are_ending) {
    WRITE(half[0], "a"), READ(half[1], 99), READ(half[1], 99), WRITE(half[1], "reply"), READ(half[0], 99);
    READ(orphan[0], 99), READ(orphan[0], 99), WRITE(orphan[0], "a"), READ(reset[0], 9), READ(reset[0], 9);
}

CASE(listeners) {
    for (int index = 0; index < 2; index++) {
        int accepted = CALL(accept, listener, NULL, NULL);
        READ(accepted, 9), EVENTS(accepted);
    }
    struct address name = unix_address("../listener"), later = unix_address("../idle");
    CONNECT(socket(AF_UNIX, SOCK_STREAM, 0), name), CALL(accept, listener, NULL, NULL), NAME(getsockname, listener);
    CONNECT(socket(AF_UNIX, SOCK_STREAM, 0), later), CALL(listen, idle, 1);
    CONNECT(socket(AF_UNIX, SOCK_STREAM, 0), later), EVENTS(idle);
    close(listener), CONNECT(socket(AF_UNIX, SOCK_STREAM, 0), name);
}

CASE(internet) {
    READ(tcp_server, 99), WRITE(tcp_server, "reply"), settle(), RECEIVE(tcp_client, 99, MSG_DONTWAIT);
    RECEIVE_MESSAGE(udp, 99, 0, 0);
    connected(AF_INET, SOCK_STREAM, address_of(tcp_listener)), CALL(accept, tcp_listener, NULL, NULL);
}

CASE(files) {
    READ(file, 2), READ(same_file, 2), WRITE(appender, "+"), CONTENT(file), CONTENT(open("../twin", O_RDONLY));
    STATUS(fstat, file);
    STATUS(fstat, removed), WRITE(removed, "U"), CONTENT(removed), CALL(fcntl, memory, F_GET_SEALS);
    WRITE(memory, "a"), CONTENT(memory);
    BYTES(buffer, CALL(readlinkat, path_only, "", buffer, 99)), CONTENT(CALL(openat, folder, "link", O_RDONLY));
    int mapped = open("../mapped", O_RDWR);
    *view = 'O', CONTENT(mapped), WRITE(mapped, "in"), BYTES(view, 7);
}

CASE(changing_a_tree) {
    CALL(rmdir, "../tree/branch"), CALL(renameat, folder, "branch", AT_FDCWD, "moved"), LIST("../tree"), LIST("moved");
    STATUS(stat, "../tree/link");
    CALL(truncate, "moved/leaf", 2), CALL(truncate, "moved/leaf", 4), CONTENT(open("moved/../moved/leaf", O_RDONLY));
    CALL(unlink, "moved/leaf");
    CALL(rmdir, "moved"), CALL(mkdirat, folder, "branch", 0700), LIST("../tree/branch"), CALL(unlink, "../twin");
    STATUS(fstat, file);
}

CASE(locks) {
    int other = open("../locked", O_RDWR);
    CALL(flock, other, LOCK_SH | LOCK_NB);
    for (int start = 0; start <= 5; start += 5) {
        struct flock range = {F_WRLCK, SEEK_SET, start, start ? 0 : 5};
        CALL(fcntl, other, F_OFD_GETLK, &range), SHOW(range.l_type), SHOW(range.l_start), SHOW(range.l_len);
        SHOW(range.l_pid == getpid());
    }
    close(locked), CALL(flock, other, LOCK_SH | LOCK_NB), CALL(fcntl, other, F_OFD_SETLK, &(struct flock){F_WRLCK});
}

#define COLLECT() BYTES(buffer, 12 * CALL(epoll_wait, epoll, buffer, 9, 0))

CASE(watches) {
    COLLECT(), eventfd_write(edge, 1), eventfd_write(spent, 1), COLLECT(), eventfd_write(level, 1), COLLECT();
    READ(level, 8);
    eventfd_write(closed_since, 1), COLLECT(), close(closed_since), SHOW(WATCH(epoll, spent, EPOLLIN)), COLLECT();
}
