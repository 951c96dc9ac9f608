// A pair whose launches differ: in how much the worker says before it is ready, and in which child the worker is.
// A `Resize` that is too large crashes the parent once the worker is ready. `Refuse` ends it on purpose.
#include "framed.h"
#include <time.h>

enum { NOISE = 1, READY, RESIZE, REFUSE };

const char *volatile crash_reason;

HANDLER static void refuse(uint64_t code) {
    static char formatted[64];
    snprintf(formatted, sizeof formatted, "code %s", code % 2 ? "is odd and large" : "is even and large");
    crash_reason = code > 1000 ? formatted : "the code is small";
    *(volatile int *)0 = 1;
}

static int chance(int limit) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_nsec / 1000 % limit;
}

static void work(void) {
    uint64_t value = 40;
    for (int count = 1 + chance(50); count--;)
        request(NOISE, &value, sizeof value);
    request(READY, &value, sizeof value);
    // It may fall silent for good.
    if (getenv("MUTE"))
        pause();
    request(RESIZE, &value, sizeof value);
    value = 0;
    request(REFUSE, &value, sizeof value);
}

int main(void) {
    for (int count = chance(4); count--;)
        if (fork() == 0)
            _exit(0);
    start_sender("stream", work);
    int is_ready = 0;
    for (struct message message; receive(&message); transmit(message.type, "", 0)) {
        is_ready |= message.type == READY;
        if (message.type == RESIZE && is_ready)
            check_size(word_at(&message, 0));
        if (message.type == REFUSE && word_at(&message, 0))
            refuse(word_at(&message, 0));
    }
}
