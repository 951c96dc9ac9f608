// One of the receiver's threads forks as soon as it resumes under the agent, which is before the snapshot is taken.
#include "framed.h"
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>

static int children, received;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// Virtual time moves by exactly a microsecond at each reading.
static void *fork_when_time_is_virtual(void *unused) {
    for (long steady = 0, last = now(), next; steady < 8; last = next)
        steady = (next = now()) - last == 1000 ? steady + 1 : 0;
    if (fork() == 0)
        _exit(received = 7);
    wait(NULL);
    children++;
    return unused;
}

int main(void) {
    start_sender("stream", send_sizes);
    pthread_t thread;
    pthread_create(&thread, NULL, fork_when_time_is_virtual, NULL);
    for (struct message message; receive(&message);)
        transmit(0, (char[]){'0' + children, '0' + received++}, 2);
}
