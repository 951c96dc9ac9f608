// A parent and its child, joined by a channel that carries {length, type, body} messages.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HANDLER __attribute__((noinline))
#define HEADER_SIZE 8

struct message {
    uint32_t length, type;
    unsigned char body[1024];
};

static int input, output, is_stream;

// The bug of the programs that need just some bug.
HANDLER __attribute__((unused)) static void check_size(uint64_t size) {
    static char *volatile nowhere;
    if (size > 1000)
        *nowhere = 1;
}

static inline int read_all(void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(input, (char *)buffer + done, size - done);
        if (count <= 0)
            return 0;
        done += count;
    }
    return 1;
}

// False at the end of the conversation, and for a malformed message.
static inline int receive(struct message *message) {
    memset(message, 0, sizeof *message);
    if (!is_stream)
        return read(input, message, sizeof *message) == (ssize_t)message->length + HEADER_SIZE;
    int is_whole = read_all(message, HEADER_SIZE) && message->length <= sizeof message->body &&
                   read_all(message->body, message->length);
#ifdef PLANTED
    // The first message is spared, so that a handler must have worked before the bug shows.
    static int received;
    if (is_whole && received++)
        check_size(message->type);
#endif
    return is_whole;
}

static inline void transmit(uint32_t type, const void *body, uint32_t length) {
    struct message message = {.length = length, .type = type};
    memcpy(message.body, body, length);
    if (write(output, &message, HEADER_SIZE + length) < 0)
        _exit(1);
}

static inline struct message request(uint32_t type, const void *body, uint32_t length) {
    struct message reply;
    transmit(type, body, length);
    if (!receive(&reply))
        _exit(1);
    return reply;
}

static inline uint64_t word_at(const struct message *message, size_t index) {
    uint64_t word;
    memcpy(&word, message->body + index * sizeof word, sizeof word);
    return word;
}

static inline void send_sizes(void) {
    for (uint64_t size = 40; size < 43; size++)
        request(1, &size, sizeof size);
}

// Runs `sender` in a child, and returns in the parent. `transport` is stream, seqpacket, datagram or pipe.
static inline void start_sender(const char *transport, void (*sender)(void)) {
    int type = !strcmp(transport, "seqpacket") ? SOCK_SEQPACKET : !strcmp(transport, "datagram") ? SOCK_DGRAM : SOCK_STREAM;
    int up[2], down[2];
    is_stream = type == SOCK_STREAM;
    if (!strcmp(transport, "pipe")) {
        if (pipe(up) || pipe(down))
            exit(1);
    } else {
        if (socketpair(AF_UNIX, type, 0, up))
            exit(1);
        down[0] = up[1], down[1] = up[0];
    }
    int is_child = fork() == 0;
    input = is_child ? down[0] : up[0];
    output = is_child ? up[1] : down[1];
    close(is_child ? up[0] : down[0]);
    if (input != output)
        close(is_child ? down[1] : up[1]);
    if (is_child) {
        sender();
        _exit(0);
    }
}
