// The second message must answer a challenge that differs on each launch, so only a snapshot
// taken after it reaches the handler.
#include "framed.h"
#include <x86intrin.h>

enum { HELLO = 1, RESPONSE, LOOK_UP, ANSWER };

static const char *volatile names[256] = {"zero", "one", "two"};

static uint64_t response_to(uint64_t challenge) { return challenge * 0x9e3779b97f4a7c15 + 1; }

HANDLER static void on_look_up(const struct message *message) {
    char initial = *names[message->body[0]];
    transmit(ANSWER, &initial, 1);
}

static void sender(void) {
    struct message challenge = request(HELLO, "hello", 5);
    uint64_t response = response_to(word_at(&challenge, 0));
    request(RESPONSE, &response, sizeof response);
    request(LOOK_UP, "\1", 1);
    request(LOOK_UP, "\2", 1);
}

int main(void) {
    uint64_t challenge = __rdtsc();
    struct message message;
    start_sender("stream", sender);
    if (!receive(&message))
        return 1;
    transmit(ANSWER, &challenge, sizeof challenge);
    if (!receive(&message) || word_at(&message, 0) != response_to(challenge))
        return 1;
    transmit(ANSWER, "", 0);
    while (receive(&message))
        on_look_up(&message);
    return 0;
}
