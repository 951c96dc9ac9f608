// A receiver that reads lines of text from its standard input, and answers on its standard output, through stdio.
#include "framed.h"

static void sender(void) {
    char reply[64];
    for (int size = 40; size < 43; size++)
        if (dprintf(output, "resize %d\n", size) < 0 || read(input, reply, sizeof reply) <= 0)
            return;
}

int main(void) {
    start_sender("pipe", sender);
    if (dup2(input, 0) < 0 || dup2(output, 1) < 0)
        return 1;
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        unsigned long size = 0;
        puts(sscanf(line, "resize %lu", &size) == 1 ? "resized" : "unknown");
        check_size(size);
    }
}
