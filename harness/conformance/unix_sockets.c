// Unix sockets of each type: names, connections, transfers and their ends.
#include "sockets.h"

#define FOR_EACH_TYPE                                                          \
    for (int *types = (int[]){SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM, 0}, type; \
         (type = *types) && SHOW(type); types++)

static int pair[2];

static void make_pair(int type) {
    CALL(socketpair, AF_UNIX, type, 0, pair);
}

static void ignore(int signal) {}

CASE(making) {
    CALL(socket, AF_UNIX, 0, 0), CALL(socket, AF_UNIX, 99, 0), CALL(socket, AF_UNIX, SOCK_STREAM, 2);
    CALL(socket, 999, SOCK_STREAM, 0);
    GET(CALL(socket, AF_UNIX, SOCK_RAW, 0), SOL_SOCKET, SO_TYPE), CALL(socketpair, AF_INET, SOCK_STREAM, 0, pair);
    CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, BAD_ADDRESS);
    make_pair(SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC), CALL(fcntl, pair[1], F_GETFL), CALL(fcntl, pair[1], F_GETFD);
}

CASE(unconnected) {
    FOR_EACH_TYPE {
        int fd = CALL(socket, AF_UNIX, type | SOCK_NONBLOCK, 0);
        EVENTS(fd), READ(fd, 1), SEND(fd, "a"), UNREAD(fd), NAME(getsockname, fd), NAME(getpeername, fd);
        CALL(listen, fd, 1), CALL(accept, fd, NULL, NULL), GET(fd, SOL_SOCKET, SO_PEERCRED);
        CALL(shutdown, fd, 3), CALL(shutdown, fd, SHUT_RDWR), EVENTS(fd), READ(fd, 1), SEND(fd, "a");
    }
}

CASE(edges_of_writes) {
    FOR_EACH_TYPE {
        make_pair(type | SOCK_NONBLOCK), EVENTS(pair[0]), READ(pair[1], 1), READ(pair[1], 0), RECEIVE(pair[1], 0, 0);
        WRITE(pair[0], "first"), WRITE(pair[0], ""), WRITE(pair[0], "second"), WRITE(pair[0], "third"), UNREAD(pair[1]);
        RECEIVE_MESSAGE(pair[1], 2, 0, MSG_PEEK), RECEIVE_MESSAGE(pair[1], 0, 0, MSG_PEEK | MSG_TRUNC);
        READ(pair[1], 0);
        CALL(read, pair[1], BAD_ADDRESS, 3), UNREAD(pair[1]), CALL(write, pair[0], BAD_ADDRESS, 3);
        RECEIVE_MESSAGE(pair[1], 3, 0, 0), RECEIVE_MESSAGE(pair[1], 4, 0, MSG_TRUNC), EVENTS(pair[1]);
        RECEIVE(pair[1], 99, MSG_WAITALL), RECEIVE(pair[1], 99, 0), RECEIVE(pair[1], 99, 0);
    }
}

CASE(shutting_down) {
    FOR_EACH_TYPE for (int how = SHUT_RD; how <= SHUT_RDWR; how++) {
        make_pair(type | SOCK_NONBLOCK), WRITE(pair[0], "there"), WRITE(pair[1], "back"), CALL(shutdown, pair[0], how);
        for (int side = 0; side < 2; side++)
            EVENTS(pair[side]), SEND(pair[side], "more"), READ(pair[side], 99), READ(pair[side], 99),
                READ(pair[side], 99);
    }
}

CASE(closing) {
    FOR_EACH_TYPE for (int unread = 0; unread < 4; unread++) {
        make_pair(type | SOCK_NONBLOCK);
        if (unread & 1)
            WRITE(pair[0], "lost");
        if (unread & 2)
            WRITE(pair[1], "kept");
        close(pair[1]), EVENTS(pair[0]), NAME(getpeername, pair[0]), READ(pair[0], 99), READ(pair[0], 99);
        READ(pair[0], 99);
        SEND(pair[0], "a"), SEND(pair[0], "b"), EVENTS(pair[0]), NAME(getpeername, pair[0]);
        IN_CHILD WRITE(pair[0], "c");
    }
}

CASE(names) {
    struct address path = unix_address("socket"), abstract = unix_address("@conformance"), none = unix_address("");
    struct address missing = unix_address("missing/socket"), file = unix_address("file"), wrong = path;
    struct stat status;
    int one = socket(AF_UNIX, SOCK_STREAM, 0), other = socket(AF_UNIX, SOCK_STREAM, 0),
        packets = socket(AF_UNIX, SOCK_DGRAM, 0);
    wrong.bytes.ss_family = AF_INET, make_file("file", "");
    BIND(one, wrong), BIND(one, missing), CALL(bind, one, &path.bytes, 1), CALL(bind, one, &path.bytes, 111);
    CALL(bind, one, BAD_ADDRESS, 9);
    BIND(one, path), NAME(getsockname, one), CALL(stat, "socket", &status), SHOW(status.st_mode);
    CALL(open, "socket", O_RDWR);
    BIND(one, abstract), BIND(one, none), BIND(other, path), BIND(other, file), BIND(other, abstract);
    NAME(getsockname, other);
    BIND(packets, abstract), BIND(socket(AF_UNIX, SOCK_STREAM, 0), abstract), close(other);
    BIND(socket(AF_UNIX, SOCK_STREAM, 0), abstract);
    other = socket(AF_UNIX, SOCK_STREAM, 0), BIND(other, none), SHOW(address_of(other).length);
    CONNECT(other, path), CONNECT(other, missing), CONNECT(other, file), CONNECT(packets, path), CONNECT(other, none);
    int room = 4;
    CALL(getsockname, one, memset(buffer, '-', 8), &room), SHOW(room), BYTES(buffer, 8);
    CALL(getsockname, one, buffer, NUMBER(-1)), CALL(getsockname, one, buffer, NULL);
    CALL(listen, one, 9), rename("socket", "moved"), CONNECT(other, path), path = unix_address("moved");
    CONNECT(other, path);
    NAME(getpeername, other), close(one), CONNECT(socket(AF_UNIX, SOCK_STREAM, 0), path);
}

CASE(listening) {
    FOR_EACH_TYPE if (type != SOCK_DGRAM) {
        struct address name = unix_address(type == SOCK_STREAM ? "stream" : "packets"), peer = {.length = 99};
        int listener = bound(AF_UNIX, type | SOCK_NONBLOCK, name), first = bound(AF_UNIX, type, unix_address("@first"));
        CALL(listen, listener, 9), CALL(listen, listener, 9), GET(listener, SOL_SOCKET, SO_ACCEPTCONN);
        EVENTS(listener);
        CALL(accept, listener, NULL, NULL), READ(listener, 1), SEND(listener, "a"), UNREAD(listener);
        CONNECT(listener, name);
        CONNECT(first, name), CONNECT(first, name), CALL(listen, first, 1), WRITE(first, "early"), EVENTS(listener);
        EVENTS(first);
        close(connected(AF_UNIX, type, name)), SEND_TO(first, "a", name), CALL(accept4, listener, NULL, NULL, 1);
        int third = connected(AF_UNIX, type, name), accepted = CALL(accept, listener, &peer.bytes, &peer.length);
        note_address(__LINE__, peer), NAME(getsockname, accepted), CALL(fcntl, accepted, F_GETFL);
        RECEIVE_MESSAGE(accepted, 99, 0, 0);
        accepted = CALL(accept4, listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC), CALL(fcntl, accepted, F_GETFL);
        EVENTS(accepted), READ(accepted, 1), close(first);
        CALL(shutdown, listener, SHUT_RDWR), EVENTS(listener), CONNECT(socket(AF_UNIX, type, 0), name);
        close(listener), EVENTS(third), READ(third, 1), READ(third, 1);
    }
}

static void *accept_one(void *fd) {
    return outcome(accept((long)fd, NULL, NULL) < 0 ? -1 : 0);
}

CASE(accept_waits) {
    int listener = bound(AF_UNIX, SOCK_STREAM, unix_address("socket"));
    listen(listener, 1);
    pthread_t thread = start(accept_one, listener);
    settle(), connected(AF_UNIX, SOCK_STREAM, unix_address("socket")), SHOW(finish(thread));
    thread = start(accept_one, listener);
    settle(), shutdown(listener, SHUT_RDWR), SHOW(finish(thread));
}

CASE(datagrams) {
    struct address a = unix_address("a"), b = unix_address("@b"), unspecified = {.length = 16};
    int first = bound(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, a), second = bound(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, b);
    int nameless = socket(AF_UNIX, SOCK_DGRAM, 0);
    SEND_TO(second, "from b", a), SEND_TO(nameless, "from nobody", a), SEND_TO(first, "to itself", a);
    for (int count = 0; count < 4; count++)
        RECEIVE_MESSAGE(first, 99, 0, 0);
    CONNECT(first, b), NAME(getpeername, first), SEND(first, "to b"), READ(second, 99);
    SEND_TO(nameless, "stranger", a);
    CONNECT(nameless, a), SEND_TO(second, "peer", a), CONNECT(first, unspecified), NAME(getpeername, first);
    READ(first, 99);
    CALL(sendto, nameless, buffer, sizeof buffer, 0, &a.bytes, a.length), close(first), SEND_TO(nameless, "gone", a);
}

CASE(options) {
    make_pair(SOCK_STREAM);
    int fd = pair[0], names[] = {SO_TYPE, SO_DOMAIN, SO_PROTOCOL, SO_ERROR, SO_ACCEPTCONN, SO_PASSCRED, SO_KEEPALIVE,
                                 SO_REUSEADDR, SO_LINGER, SO_RCVTIMEO, SO_SNDTIMEO, SO_RCVLOWAT, SO_SNDBUF, SO_RCVBUF,
                                     9999};
    for (int index = 0; index < COUNT(names); index++)
        SHOW(names[index]), GET(fd, SOL_SOCKET, names[index]), SET(fd, SOL_SOCKET, names[index], 7),
            GET(fd, SOL_SOCKET, names[index]);
    SET(fd, SOL_SOCKET, SO_SNDBUF, 50000), GET(fd, SOL_SOCKET, SO_SNDBUF), SET(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    GET(fd, IPPROTO_TCP, TCP_NODELAY);
    CALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, (&(struct timeval){3, 0}), 16), GET(fd, SOL_SOCKET, SO_RCVTIMEO);
    CALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, (&(struct timeval){0, 1000000}), 16);
    CALL(setsockopt, fd, SOL_SOCKET, SO_PASSCRED, buffer, 1);
    CALL(setsockopt, fd, SOL_SOCKET, SO_PASSCRED, BAD_ADDRESS, 4);
    CALL(getsockopt, fd, SOL_SOCKET, SO_TYPE, buffer, NUMBER(-1));
    CALL(getsockopt, fd, SOL_SOCKET, SO_TYPE, BAD_ADDRESS, NUMBER(4));
    WRITE(pair[1], "x"), close(fd), GET(pair[1], SOL_SOCKET, SO_ERROR), GET(pair[1], SOL_SOCKET, SO_ERROR);
    READ(pair[1], 1);
}

CASE(a_full_buffer) {
    FOR_EACH_TYPE {
        long sent = 0, received = 0, count;
        int unsent;
        make_pair(type | SOCK_NONBLOCK);
        while ((count = write(pair[0], buffer, 1000)) > 0)
            sent += count;
        SHOW(count), EVENTS(pair[0]), CALL(ioctl, pair[0], TIOCOUTQ, &unsent), SHOW(unsent > 0);
        while ((count = read(pair[1], buffer, 3000)) > 0)
            received += count;
        SHOW(sent == received), EVENTS(pair[0]), CALL(ioctl, pair[0], TIOCOUTQ, &unsent), SHOW(unsent);
    }
}

static void *receive_all(void *count) {
    static char received[sizeof buffer];
    long result = recv(pair[1], received, (long)count, MSG_WAITALL);
    return outcome(result > 0 && memcmp(received, buffer, result) ? 0 : result);
}

CASE(waiting_for_all) {
    for (int index = 0; index < sizeof buffer; index++)
        buffer[index] = index / 11;
    make_pair(SOCK_STREAM), handle(SIGUSR1, ignore, SA_RESTART);
    pthread_t thread = start(receive_all, sizeof buffer);
    CALL(write, pair[0], buffer, sizeof buffer), SHOW(finish(thread));
    thread = start(receive_all, 10), CALL(write, pair[0], buffer, 4), settle(), pthread_kill(thread, SIGUSR1);
    SHOW(finish(thread));
    thread = start(receive_all, 10), CALL(write, pair[0], buffer, 5), settle(), close(pair[0]), SHOW(finish(thread));
}

static void *send_all(void *unused) {
    long result = write(pair[0], buffer, sizeof buffer);
    return outcome(result > 0 && result < sizeof buffer ? 1 : result);
}

CASE(a_signal_cuts_a_long_write_short) {
    make_pair(SOCK_STREAM), handle(SIGUSR1, ignore, SA_RESTART);
    pthread_t thread = start(send_all, 0);
    settle(), pthread_kill(thread, SIGUSR1), SHOW(finish(thread));
}

static volatile int has_timed_out;

// A replay cannot skip a socket's timeout, so this keeps it from calling the process idle.
static void *keep_busy(void *unused) {
    while (!has_timed_out)
        sched_yield();
    return NULL;
}

CASE(timeouts) {
    struct timeval brief = {0, 5000};
    pthread_t thread = start(keep_busy, 0);
    int listener = bound(AF_UNIX, SOCK_STREAM, unix_address("socket"));
    make_pair(SOCK_STREAM), listen(listener, 1);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief), READ(pair[0], 1);
    WRITE(pair[1], "some"), RECEIVE(pair[0], 99, MSG_WAITALL);
    setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof brief);
    SHOW(write(pair[0], buffer, sizeof buffer) < sizeof buffer), WRITE(pair[0], "a");
    setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief), CALL(accept, listener, NULL, NULL);
    has_timed_out = 1, finish(thread);
}

CASE(several_at_once) {
    struct iovec out[] = {{"one", 3}, {"three", 5}, {BAD_ADDRESS, 1}},
        in[] = {{buffer, 4}, {buffer + 4, 4}, {buffer + 8, 4}};
    struct mmsghdr sent[3] = {}, received[3] = {};
    for (int index = 0; index < 3; index++) {
        sent[index].msg_hdr = (struct msghdr){.msg_iov = out + index, .msg_iovlen = 1};
        received[index].msg_hdr = (struct msghdr){.msg_iov = in + index, .msg_iovlen = 1};
    }
    make_pair(SOCK_DGRAM), CALL(sendmmsg, pair[0], sent, 3, 0), SHOW(sent[1].msg_len);
    CALL(sendmmsg, pair[0], sent + 2, 1, 0);
    CALL(sendmmsg, pair[0], sent, 0, 0), CALL(sendmmsg, CLOSED, sent, 0, 0);
    CALL(recvmmsg, pair[1], received, 3, MSG_WAITFORONE, NULL);
    SHOW(received[1].msg_len), SHOW(received[1].msg_hdr.msg_flags), BYTES(buffer, 8);
    CALL(recvmmsg, pair[1], received, 3, MSG_DONTWAIT, NULL);
    CALL(sendmsg, pair[0], BAD_ADDRESS, 0), CALL(sendmsg, 0, sent, 0), CALL(recvmsg, pair[0], BAD_ADDRESS, 0);
    CALL(sendmsg, pair[0], (&(struct msghdr){.msg_iov = out, .msg_iovlen = 1025}), 0);
}
