// Usage: addresses integer|text. It keeps a window, describes it, and echoes what it is sent.
#include "broker.h"

enum { ECHO = 1, FILL, DESCRIBE };

static struct window {
    uint32_t width, height;
    char *title;
} window = {640, 480};

HANDLER static void on_describe(void) {
    if (is("text"))
        return is_fixed ? answer("window 1") : answer("window %p", (void *)window.title);
    transmit(DESCRIBE, &window, is_fixed ? sizeof window - sizeof window.title : sizeof window);
}

// Eight bytes of 0x55 and 0x00 may well spell an address in the program.
HANDLER static void on_fill(const struct message *message) {
    unsigned char row[16] = "";
    transmit(FILL, memset(row, message->body[0], message->body[1] % sizeof row), sizeof row);
}

static void sender(void) {
    uint64_t like_an_address = (uintptr_t)&window;
    request(ECHO, &like_an_address, sizeof like_an_address);
    request(FILL, "U\6", 2);
    request_text(ECHO, "some text");
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "integer";
    window.title = strdup("untitled");
    start_sender("stream", sender);
    for (struct message message; receive(&message);) {
        if (message.type == DESCRIBE)
            on_describe();
        else if (message.type == FILL)
            on_fill(&message);
        else
            transmit(ECHO, message.body, message.length);
    }
}
