// A receiver that answers each read that ends in "." with its number of reads and bytes so far.
// It hangs up at "!", and says when its input ends. Usage: chunks TRANSPORT
#include "talk.h"

int main(int argc, char **argv) {
    static char buffer[1 << 16];
    start_sender(argv[1], say_hello);
    ssize_t count, total = 0, reads = 0;
    while ((count = read(input, buffer, sizeof buffer)) > 0) {
        total += count, reads++;
        if (buffer[count - 1] == '!')
            return close(input), close(output), pause();
        if (buffer[count - 1] == '.')
            answer("%zd bytes in %zd", total, reads);
    }
    answer("end");
    return 5;
}
