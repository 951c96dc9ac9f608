/* The child's side of the socket. With -DTRANSCRIPT it also prints what it does, as an input for afl.h. */
#ifndef SUITE_CLIENT_H
#define SUITE_CLIENT_H

#include <sys/socket.h>
#include <sys/un.h>

/* The conversation: an ordinary one, or with -DTRIGGER one that meets the bug. */
static void run_client(void);

static int connections[MAX_PEERS];
/* What goes with the next message: see steps.h. */
static uint8_t next_step;

static void fail(const char *what)
{
    fprintf(stderr, "%s failed\n", what);
    exit(1);
}

#ifdef LISTENS
static struct sockaddr_un address = {AF_UNIX};
static socklen_t address_size;
#endif

static int current_connection(void)
{
#ifdef LISTENS
    int *connection = &connections[next_step % MAX_PEERS];
    if (!*connection) {
        *connection = socket(AF_UNIX, SOCK_STREAM, 0);
        if (connect(*connection, (struct sockaddr *)&address, address_size) < 0)
            fail("connect");
    }
    return *connection;
#else
    return connections[0];
#endif
}

static void transcribe(const struct writer *message)
{
#ifdef TRANSCRIPT
#ifdef HAS_STEPS
    putchar(next_step);
#endif
#ifdef PACKETS
    putchar(message->size);
#endif
    fwrite(message->data, 1, message->size, stdout);
    fflush(stdout);
#endif
}

static void tell(const struct writer *message)
{
    struct iovec part = {(void *)message->data, message->size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    transcribe(message);
#ifdef TIMER
    if (next_step)
        sleep(next_step);
#endif
#ifdef DESCRIPTORS
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    int file = make_descriptor(next_step);
    if (file >= 0) {
        header.msg_control = control;
        header.msg_controllen = sizeof control;
        *CMSG_FIRSTHDR(&header) = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), &file, sizeof file);
    }
#endif
    if (sendmsg(current_connection(), &header, MSG_NOSIGNAL) != (ssize_t)message->size)
        fail("send");
#ifndef LISTENS
    next_step = 0;
#endif
}

/* The next reply, which lasts until the one after. */
static struct reader hear(void)
{
    static uint8_t reply[MAX_MESSAGE];
    size_t have = 0, size = 0;
#ifdef PACKETS
    ssize_t count = read(current_connection(), reply, sizeof reply);
    if (count <= 0)
        fail("receive");
    have = size = count;
#else
    while (!size || have < size) {
        ssize_t count = read(current_connection(), reply + have, size ? size - have : 1);
        if (count <= 0)
            fail("receive");
        size = message_size(reply, have += count);
    }
#endif
    return (struct reader){reply, have};
}

static inline struct reader ask(const struct writer *message)
{
    tell(message);
    return hear();
}

#endif
