// A receiver that answers with everything that usually differs from one launch to the next.
#include "talk.h"
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/random.h>

int main(void) {
    uint64_t called = 0, device = 0, given;
    if (getrandom(&called, 8, 0) != 8 || read(open("/dev/urandom", O_RDONLY), &device, 8) != 8)
        return 1;
    memcpy(&given, (void *)getauxval(AT_RANDOM), 8);
    start_sender("stream", say_hello);
    for (struct message message; receive(&message);)
        if (says(&message, "random"))
            answer("%lx %lx %lx", called, device, given);
        else
            answer("pid %d, stack %p, heap %p, vdso %lu", getpid(), &message, sbrk(0), getauxval(AT_SYSINFO_EHDR));
}
