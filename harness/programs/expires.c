// A receiver that looks at the last size only after five minutes with no message.
#include "framed.h"
#include <poll.h>

#define MINUTE 60000

int main(void) {
    struct message message = {0};
    start_sender("stream", send_sizes);
    for (;;) {
        if (poll(&(struct pollfd){input, POLLIN}, 1, 5 * MINUTE) == 0)
            check_size(word_at(&message, 0));
        else if (receive(&message))
            transmit(0, "noted", 5);
        else
            return 0;
    }
}
