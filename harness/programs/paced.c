// Pairs whose talk is slow, late or endless. The receiver answers with the number of messages so far.
// Usage: paced slow-sender|slow-receiver|endless|polling
#include "talk.h"

static const char *mode;

static void sender(void) {
    for (int i = 0; i < 3 || !strcmp(mode, "endless"); i++) {
        request(1, "tick", 4);
        if (!strcmp(mode, "slow-sender"))
            usleep(300 * 1000);
    }
    pause();
}

int main(int argc, char **argv) {
    char byte;
    mode = argv[1];
    start_sender("stream", sender);
    if (!strcmp(mode, "slow-receiver"))
        usleep(300 * 1000);
    for (int count = 1;; count++) {
        struct message message;
        while (!strcmp(mode, "polling") && recv(input, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0)
            usleep(5000);
        if (!receive(&message))
            return 0;
        answer("message %d", count);
    }
}
