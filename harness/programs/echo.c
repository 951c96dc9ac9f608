// A receiver that gives each message back, and a sender that waits for that before it sends the next.
#include "framed.h"

static void sender(void) {
    request(1, "one", 3);
    request(2, "and two", 7);
    request(3, "and then three", 14);
}

int main(void) {
    start_sender("stream", sender);
    for (struct message message; receive(&message);)
        transmit(message.type, message.body, message.length);
    return 0;
}
