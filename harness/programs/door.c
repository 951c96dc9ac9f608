// Usage: door HOW [LIBRARY]. A receiver that keeps a fuzzer at the door in the way that HOW names, or `serves`.
// Built with -DLIBRARY, it is the library of handlers that `loads-late` loads at its first message.
#include "framed.h"

#ifdef LIBRARY
int handle(const struct message *message) { return message->type * 3 + message->length; }
#else
#include <dlfcn.h>
#include <sys/syscall.h>

enum { ASK = 1, TELL, GOODBYE };

static void sender(void) {
    for (uint64_t number = 40; number < 46; number++)
        transmit(number % 2 ? ASK : TELL, &number, sizeof number);
    transmit(GOODBYE, "bye", 3);
    pause();
}

// Stands for a signature: only what the sender really wrote passes.
static int is_genuine(const struct message *message) {
    uint64_t number = word_at(message, 0);
    return (message->length == sizeof number) & (number - 40 < 6) & (message->type == (number % 2 ? ASK : TELL));
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    start_sender("stream", sender);
    struct message message;
    while (receive(&message) && message.type != GOODBYE) {
        uint64_t answer = word_at(&message, 0) + message.type;
        if (!strcmp(how, "rejects"))
            return 1;
        if (!strcmp(how, "signs") && !is_genuine(&message))
            return 1;
        if (!strcmp(how, "needs-a-call"))
            answer += syscall(SYS_io_uring_setup, 0, NULL);
        if (!strcmp(how, "loads-late")) {
            int (*handle)(const struct message *) = dlsym(dlopen(argv[2], RTLD_NOW), "handle");
            answer += handle(&message);
        }
        if (!strcmp(how, "denies"))
            transmit(0, "access denied", 13);
        else
            transmit(message.type, &answer, sizeof answer);
    }
    return 0;
}
#endif
