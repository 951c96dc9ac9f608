// Reading a buffer that was opened with a large size crashes. Its handle depends on the size, so the
// recorded handle is no use: the read has to echo the one in this run's reply.
#include "framed.h"

enum { OPEN = 1, READ, ANSWER };

static uint64_t handle, size;
static char *volatile data = "contents";

static void on_open(const struct message *message) {
    size = word_at(message, 0);
    handle = (size + 0x5bd1e995) * 0x9e3779b97f4a7c15;
    data = size > 1000 ? NULL : "contents";
    transmit(ANSWER, &handle, sizeof handle);
}

HANDLER static void on_read(const struct message *message) {
    char first = handle && word_at(message, 0) == handle ? *data : 0;
    transmit(ANSWER, &first, 1);
}

static void sender(void) {
    uint64_t wanted = 40;
    struct message opened = request(OPEN, &wanted, sizeof wanted);
    uint64_t arguments[] = {word_at(&opened, 0), 0, 8};
    request(READ, arguments, sizeof arguments);
}

int main(void) {
    start_sender("stream", sender);
    for (struct message message; receive(&message);)
        (message.type == OPEN ? on_open : on_read)(&message);
    return 0;
}
