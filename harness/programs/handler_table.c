// A receiver that dispatches by a table, and has handlers that no message reaches. It aborts with markup on its lips.
#include "framed.h"

static volatile int sink, is_unlocked;

HANDLER static void on_greet(const struct message *message) {
    sink = message->length; // reached
}

HANDLER static void wipe(void) {
    sink = 0; // never reached
}

HANDLER static void on_resize(const struct message *message) {
    if (is_unlocked)
        wipe();
    if (word_at(message, 0) > 1000) {
        fputs("</pre><script>alert(\"&\")</script>]]>\033[31m\xff\xef\xbf\xbf\n", stderr);
        abort();
    }
}

HANDLER static void on_admin(const struct message *message) { sink = message->body[0]; }

static const struct {
    const char *name;
    volatile int is_open;
    void (*handle)(const struct message *);
} handlers[] = {{"admin", 0, on_admin}, {"greet", 1, on_greet}, {"resize", 1, on_resize}};

HANDLER static void sender(void) {
    uint64_t size = 40;
    request(1, "hello", 5);
    request(2, &size, sizeof size);
    request(1, "hello again", 11);
}

int main(void) {
    start_sender("stream", sender);
    struct message message;
    while (receive(&message)) {
        if (message.type < 3 && handlers[message.type].is_open)
            handlers[message.type].handle(&message);
        transmit(message.type, "done", 4);
    }
    return 0;
}
