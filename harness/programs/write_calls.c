// The sender uses each write call in turn. The receiver answers a message with its type and how
// many it has had. Usage: write_calls TRANSPORT
#include "framed.h"
#include <sys/uio.h>

static struct message numbered(uint32_t type) {
    struct message message = {.length = type, .type = type};
    memset(message.body, 'a' + type, type);
    return message;
}

static void sender(void) {
    struct message m[9], reply;
    struct iovec whole[9];
    struct mmsghdr headers[9] = {0};
    for (int i = 0; i < 9; i++) {
        m[i] = numbered(i + 1);
        whole[i] = (struct iovec){&m[i], HEADER_SIZE + m[i].length};
        headers[i].msg_hdr = (struct msghdr){.msg_iov = &whole[i], .msg_iovlen = 1};
    }
    struct iovec parts[] = {{&m[1], HEADER_SIZE}, {m[1].body, m[1].length}};
    int failed = write(output, &m[0], whole[0].iov_len) < 0 || writev(output, parts, 2) < 0 ||
                 send(output, &m[2], whole[2].iov_len, 0) < 0 || sendmsg(output, &headers[3].msg_hdr, 0) < 0 ||
                 sendmmsg(output, &headers[4], 3, 0) < 0 ||
                 // On a stream, two messages in one write.
                 (is_stream ? writev(output, &whole[7], 2) : sendmmsg(output, &headers[7], 2, 0)) < 0;
    for (int i = 0; i < 9 && !failed; i++)
        receive(&reply);
}

int main(int argc, char **argv) {
    struct message message;
    start_sender(argv[1], sender);
    for (int count = 1; receive(&message); count++) {
        char text[32];
        transmit(0, text, sprintf(text, "type %u is number %d", message.type, count));
    }
}
