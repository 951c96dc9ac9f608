// Control messages: descriptors and credentials.
#include "sockets.h"

static int pair[2];

static void make_pair(int type) {
    CALL(socketpair, AF_UNIX, type | SOCK_NONBLOCK, 0, pair);
}

CASE(a_passed_file_is_shared) {
    int file = make_file("file", "0123456789");
    make_pair(SOCK_STREAM), SEND_FILES(pair[0], "a", file, file), READ(file, 2), close(file);
    int first = RECEIVE_MESSAGE(pair[1], 9, 99, MSG_CMSG_CLOEXEC);
    READ(first, 2), READ(first + 3, 2), CALL(fcntl, first, F_GETFD);
}

CASE(descriptors_cut_a_stream) {
    make_pair(SOCK_STREAM);
    WRITE(pair[0], "plain"), SEND_FILES(pair[0], "one", 0), SEND_FILES(pair[0], "two", 0), WRITE(pair[0], "tail");
    SEND_FILES(pair[0], "", 0), SEND_FILES(pair[0], "last", 0);
    RECEIVE_MESSAGE(pair[1], 99, 99, MSG_PEEK), RECEIVE_MESSAGE(pair[1], 5, 99, 0);
    RECEIVE_MESSAGE(pair[1], 99, 99, MSG_WAITALL);
    RECEIVE_MESSAGE(pair[1], 1, 99, 0), RECEIVE_MESSAGE(pair[1], 7, 99, 0), RECEIVE_MESSAGE(pair[1], 99, 99, 0);
    SEND_FILES(pair[0], "z", 0), RECEIVE_MESSAGE(pair[1], 0, 99, 0), RECEIVE_MESSAGE(pair[1], 9, 99, 0);
}

CASE(too_little_room) {
    int ends[2];
    make_pair(SOCK_SEQPACKET);
    for (int room = 0; room <= 32; room += 4) {
        CALL(pipe, ends), SEND_FILES(pair[0], "a", 0, 0, ends[1]), close(ends[1]), EVENTS(ends[0]);
        RECEIVE_MESSAGE(pair[1], 9, room, 0), EVENTS(ends[0]);
    }
    CALL(pipe, ends), SEND_FILES(pair[0], "", ends[1]), close(ends[1]), READ(pair[1], 9), EVENTS(ends[0]);
    CALL(pipe, ends), SEND_FILES(pair[0], "a", ends[1]), close(ends[1]), close(pair[1]), EVENTS(ends[0]);
}

CASE(no_free_descriptor) {
    struct rlimit old;
    make_pair(SOCK_DGRAM), SEND_FILES(pair[0], "a", 0, 0, 0), getrlimit(RLIMIT_NOFILE, &old);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){fill_table() + 2, old.rlim_max});
    RECEIVE_MESSAGE(pair[1], 9, 99, 0), setrlimit(RLIMIT_NOFILE, &old);
}

CASE(malformed) {
    static int many[254];
    struct cmsghdr control[4] = {};
    struct msghdr message = {.msg_iov = &(struct iovec){"a", 1}, .msg_iovlen = 1, .msg_control = control,
            .msg_controllen = 48};
    make_pair(SOCK_SEQPACKET), SEND_FILES(pair[0], "a", CLOSED), SEND_FILES(pair[0], "a", 0, -1);
    SHOW(send_control(pair[0], "a", SCM_RIGHTS, many, sizeof many)), SHOW(send_control(pair[0], "a", 99, many, 4));
    SHOW(send_control(pair[0], "a", SCM_CREDENTIALS, many, 8));
    SHOW(send_control(pair[0], "none", SCM_RIGHTS, many, 0));
    control[0] = (struct cmsghdr){8, SOL_SOCKET, SCM_RIGHTS}, CALL(sendmsg, pair[0], &message, 0);
    control[0].cmsg_len = 49, CALL(sendmsg, pair[0], &message, 0);
    control[0] = (struct cmsghdr){48, 77, 1}, CALL(sendmsg, pair[0], &message, 0);
    control[0] = (struct cmsghdr){32, SOL_SOCKET, SCM_RIGHTS};
    control[2] = (struct cmsghdr){16, SOL_SOCKET, SCM_RIGHTS};
    CALL(sendmsg, pair[0], &message, 0), message.msg_control = BAD_ADDRESS, CALL(sendmsg, pair[0], &message, 0);
    SHOW(send_control(pair[0], "most", SCM_RIGHTS, many, sizeof many - 4));
    for (int count = 0; count < 5; count++)
        RECEIVE_MESSAGE(pair[1], 9, 2000, 0);
}

CASE(a_socket_in_flight_stays_open) {
    int inner[2];
    make_pair(SOCK_STREAM), CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, inner);
    SEND_FILES(pair[0], "a", inner[1]), close(inner[1]), WRITE(inner[0], "meanwhile"), EVENTS(inner[0]);
    READ(RECEIVE_MESSAGE(pair[1], 9, 99, 0), 99);
}

CASE(credentials) {
    struct ucred own = {getpid(), getuid(), getgid()}, peer;
    for (int *type = (int[]){SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM, 0}; *type; type++) {
        make_pair(*type), CALL(getsockopt, pair[0], SOL_SOCKET, SO_PEERCRED, &peer, NUMBER(sizeof peer));
        SHOW(memcmp(&own, &peer, sizeof own)), GET(pair[0], SOL_SOCKET, SO_PEERGROUPS);
        SHOW(send_control(pair[0], "unasked", SCM_CREDENTIALS, &own, sizeof own)), RECEIVE_MESSAGE(pair[1], 99, 99, 0);
        SET(pair[1], SOL_SOCKET, SO_PASSCRED, 1), WRITE(pair[0], "implied");
        SHOW(send_control(pair[0], "stated", SCM_CREDENTIALS, &own, sizeof own)), WRITE(pair[0], "again");
        for (int count = 0; count < 3; count++)
            RECEIVE_MESSAGE(pair[1], 99, 99, 0);
        for (int room = 8; room <= 56; room += 12)
            SEND_FILES(pair[0], "both", 0), RECEIVE_MESSAGE(pair[1], 99, room, 0);
    }
}

CASE(credentials_tell_writers_apart) {
    struct { struct cmsghdr header; struct ucred sender; } control;
    make_pair(SOCK_STREAM), SET(pair[1], SOL_SOCKET, SO_PASSCRED, 1), WRITE(pair[0], "parent");
    IN_CHILD WRITE(pair[0], "child");
    for (int count = 0; count < 2; count++) {
        struct msghdr message = {NULL, 0, &(struct iovec){buffer, 99}, 1, &control, sizeof control};
        BYTES(buffer, CALL(recvmsg, pair[1], &message, 0)), SHOW(control.sender.pid == getpid());
    }
}

CASE(the_senders_credentials) {
    GET(channel, SOL_SOCKET, SO_PEERCRED), GET(channel, SOL_SOCKET, SO_PEERGROUPS), GET(channel, SOL_SOCKET, SO_TYPE);
    NAME(getpeername, channel), NAME(getsockname, channel), RECEIVE(channel, 1, MSG_DONTWAIT);
}
