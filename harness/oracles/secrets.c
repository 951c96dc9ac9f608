// Usage: secrets reply|log. It signs what it is sent. Fuzz it with --forbid 'key-[0-9]{6}'.
#include "broker.h"

enum { SIGN = 1, STATUS };

static char key[16];

HANDLER static void on_status(uint64_t detail) {
    const char *shown = detail > 2 && !is_fixed ? key : "key-hidden";
    if (is("log"))
        fprintf(stderr, "status asked of %s\n", shown);
    answer("ready, with %s", is("log") ? "a key" : shown);
}

static void sender(void) {
    uint64_t detail = 1;
    request_text(SIGN, "a document");
    request(STATUS, &detail, sizeof detail);
    request_text(SIGN, "another one");
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "reply";
    snprintf(key, sizeof key, "key-%06d", 314159);
    start_sender("stream", sender);
    for (struct message message; receive(&message);) {
        if (message.type == STATUS)
            on_status(word_at(&message, 0));
        else
            answer("signature %d", message.body[0] * key[4] + key[5]);
    }
}
