// What the brokers in this folder share.
#include "../programs/talk.h"

#ifdef FIXED
static const int is_fixed = 1;
#else
static const int is_fixed = 0;
#endif

static const char *mode;

static inline int is(const char *name) { return !strcmp(mode, name); }

static inline const char *text_of(struct message *message) {
    message->body[sizeof message->body - 1] = 0;
    return (const char *)message->body;
}

static inline void request_text(uint32_t type, const char *text) { request(type, text, strlen(text)); }

static inline void transmit_descriptor(uint32_t type, int fd) {
    struct message message = {.type = type};
    struct iovec part = {&message, HEADER_SIZE};
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof fd)] = "";
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = room, .msg_controllen = sizeof room};
    *CMSG_FIRSTHDR(&header) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), &fd, sizeof fd);
    if (sendmsg(output, &header, 0) < 0)
        _exit(1);
}

#define MOST_DESCRIPTORS 4

// For a channel of packets. Returns how many descriptors came with the message, or -1 at the end.
static inline int receive_descriptors(struct message *message, int fds[MOST_DESCRIPTORS]) {
    struct iovec part = {memset(message, 0, sizeof *message), sizeof *message};
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))];
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = room, .msg_controllen = sizeof room};
    if (recvmsg(input, &header, 0) <= 0)
        return -1;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    size_t size = rights ? rights->cmsg_len - CMSG_LEN(0) : 0;
    if (size)
        memcpy(fds, CMSG_DATA(rights), size);
    return size / sizeof(int);
}
