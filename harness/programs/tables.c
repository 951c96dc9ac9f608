// A lock whose state is a table: the same blocks run for every message, and only the replies show progress.
#include "framed.h"

enum { KEYS = 8, DEPTH = 9 };

static uint8_t next[DEPTH + 1][256];
static int sink, *places[DEPTH + 1];

static void sender(void) {
    request(7, "\x21", 1);
    request(9, "\x52 or so", 7);
    request(7, "\x14 then", 6);
}

HANDLER static uint8_t turn(uint8_t state, uint8_t key) {
    state = next[state][key % KEYS];
    ++*places[state];
    return state;
}

int main(void) {
    for (int state = 0; state < DEPTH; state++) {
        next[state][(5 * state + 3) % KEYS] = state + 1;
        places[state] = &sink;
    }
    start_sender("stream", sender);
    uint8_t state = 0;
    for (struct message message; receive(&message); transmit(0, &state, 1))
        state = turn(state, message.body[0]);
    return 0;
}
