// Addresses and control messages. Every address is one that the program itself has bound, or its folder's.
#pragma once
#include "cases.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <sys/un.h>

struct address {
    struct sockaddr_storage bytes;
    socklen_t length;
};

#define BIND(fd, address) CALL(bind, fd, &(address).bytes, (address).length)
#define CONNECT(fd, address) CALL(connect, fd, &(address).bytes, (address).length)
#define SEND_TO(fd, text, address) \
    CALL(sendto, fd, text, sizeof text - 1, MSG_NOSIGNAL, &(address).bytes, (address).length)
#define SEND(fd, text) CALL(sendto, fd, text, sizeof text - 1, MSG_NOSIGNAL, NULL, 0)
#define RECEIVE(fd, count, flags) BYTES(buffer, CALL(recvfrom, fd, buffer, count, flags, NULL, NULL))
#define SET(fd, level, name, value) CALL(setsockopt, fd, level, name, NUMBER(value), sizeof(int))
#define GET(fd, level, name)                                     \
    ({                                                           \
        char value[64] = "";                                     \
        int length = sizeof value;                               \
        if (CALL(getsockopt, fd, level, name, value, &length) == 0) \
            BYTES(value, length);                                \
    })
#define NAME(call, fd)                                    \
    ({                                                    \
        struct address name = {.length = sizeof name.bytes}; \
        if (CALL(call, fd, &name.bytes, &name.length) == 0) \
            note_address(__LINE__, name);                 \
    })
#define SEND_FILES(fd, text, ...) \
    note_result(__LINE__, "sendmsg(" #fd ", " #text ", " #__VA_ARGS__ ")", \
                send_control(fd, text, SCM_RIGHTS, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})), 1)
#define RECEIVE_MESSAGE(fd, count, room, flags) receive_message(__LINE__, fd, count, room, flags)

// A name that begins with @ is abstract.
static inline struct address unix_address(const char *name) {
    struct address address = {.bytes.ss_family = AF_UNIX, .length = 2 + strlen(name)};
    char *path = strcpy(((struct sockaddr_un *)&address.bytes)->sun_path, name);
    *path = *path == '@' ? 0 : *path;
    return address;
}

// With a port of the kernel's choice.
static inline struct address loopback(int family) {
    struct address address = {.bytes.ss_family = family, .length = family == AF_INET ? 16 : 28};
    if (family == AF_INET)
        ((struct sockaddr_in *)&address.bytes)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else
        ((struct sockaddr_in6 *)&address.bytes)->sin6_addr = in6addr_loopback;
    return address;
}

static inline struct address address_of(int fd) {
    struct address address = {.length = sizeof address.bytes};
    getsockname(fd, (void *)&address.bytes, &address.length);
    return address;
}

static inline int bound(int family, int type, struct address address) {
    int fd = socket(family, type, 0);
    if (RAW(bind, fd, &address.bytes, address.length))
        abort();
    return fd;
}

static inline int connected(int family, int type, struct address address) {
    int fd = socket(family, type, 0);
    RAW(connect, fd, &address.bytes, address.length);
    return fd;
}

// Of a port it notes only whether there is one.
static inline void note_address(int line, struct address address) {
    struct sockaddr_in *internet = (void *)&address.bytes;
    if (address.bytes.ss_family != AF_UNIX)
        internet->sin_port = internet->sin_port != 0;
    note_at(line, "  an address of %d bytes", address.length);
    note_bytes(line, &address.bytes, address.length);
}

static inline long send_control(int fd, const char *text, int type, const void *payload, size_t size) {
    struct cmsghdr control[128] = {{CMSG_LEN(size), SOL_SOCKET, type}};
    struct iovec part = {(void *)text, strlen(text)};
    memcpy(control + 1, payload, size);
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = control,
            .msg_controllen = CMSG_SPACE(size)};
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

// Returns the first descriptor that came, if any did.
static inline int receive_message(int line, int fd, size_t count, size_t room, int flags) {
    struct cmsghdr control[128] = {};
    struct address source = {};
    struct iovec part = {buffer, count};
    struct msghdr message = {&source.bytes, sizeof source.bytes, &part, 1, control, room, -1};
    char text[64];
    sprintf(text, "recvmsg(%d, %zu bytes, room %zu, %#x)", fd, count, room, flags);
    long length = note_result(line, text, recvmsg(fd, &message, flags), 1), first = -1;
    if (length < 0)
        return -1;
    note_bytes(line, buffer, length < count ? length : count);
    note_at(line, "  flags %#x, %zu bytes of control", message.msg_flags, message.msg_controllen);
    source.length = message.msg_namelen;
    note_address(line, source);
    for (struct cmsghdr *one = CMSG_FIRSTHDR(&message); one; one = CMSG_NXTHDR(&message, one)) {
        int *numbers = (int *)CMSG_DATA(one);
        if (one->cmsg_type == SCM_RIGHTS)
            first = numbers[0];
        else if (numbers[0] == getpid())
            numbers[0] = 'P';
        note_bytes(line, one, one->cmsg_len);
    }
    return first;
}
