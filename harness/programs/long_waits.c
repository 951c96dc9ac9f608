// A message names a way to wait. The receiver waits ten minutes that way, then says how many
// minutes its clocks show to have passed.
#include "talk.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

#define SECONDS 600

static struct timespec from_now(clockid_t clock, int seconds) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_sec += seconds;
    return time;
}

static void on_alarm(int signal) {}

// Whether the wait ended as one that has timed out does.
static int wait_by(const struct message *way) {
    struct itimerspec once = {.it_value = {SECONDS}};
    uint64_t count;
    if (says(way, "poll"))
        return poll(&(struct pollfd){input, POLLIN}, 1, SECONDS * 1000) == 0;
    if (says(way, "epoll"))
        return epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, SECONDS * 1000) == 0;
    if (says(way, "select")) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(input, &set);
        return select(input + 1, &set, NULL, NULL, &(struct timeval){SECONDS}) == 0 && !FD_ISSET(input, &set);
    }
    if (says(way, "condition")) {
        static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
        struct timespec deadline = from_now(CLOCK_REALTIME, SECONDS);
        pthread_mutex_trylock(&mutex);
        return pthread_cond_timedwait(&condition, &mutex, &deadline) == ETIMEDOUT;
    }
    if (says(way, "timerfd")) {
        int timer = timerfd_create(CLOCK_MONOTONIC, 0);
        once.it_value = from_now(CLOCK_MONOTONIC, SECONDS);
        return !timerfd_settime(timer, TFD_TIMER_ABSTIME, &once, NULL) && read(timer, &count, 8) == 8 && count == 1;
    }
    if (says(way, "alarm"))
        return !alarm(SECONDS) && read(input, &count, 1) < 0 && errno == EINTR;
    if (says(way, "timer")) {
        timer_t timer;
        return !timer_create(CLOCK_MONOTONIC, NULL, &timer) && !timer_settime(timer, 0, &once, NULL) && pause() < 0;
    }
    return says(way, "sleep") ? sleep(SECONDS) == 0 : says(way, "nap") && sleep(20) == 0;
}

static void *tick(void *unused) {
    while (!usleep(100)) {
    }
    return unused;
}

// With an argument, another thread ticks all the while.
int main(int argc, char **argv) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    start_sender("stream", say_hello);
    if (argc > 1)
        pthread_create(&(pthread_t){0}, NULL, tick, NULL);
    for (struct message way; receive(&way);) {
        struct timeval day_before, day;
        time_t steady = from_now(CLOCK_MONOTONIC, 0).tv_sec, wall = time(NULL);
        gettimeofday(&day_before, NULL);
        int timed_out = wait_by(&way);
        gettimeofday(&day, NULL);
        answer("%s after %ld %ld %ld", timed_out ? "timeout" : "woken", (from_now(CLOCK_MONOTONIC, 30).tv_sec - steady) / 60,
               (time(NULL) + 30 - wall) / 60, (day.tv_sec + 30 - day_before.tv_sec) / 60);
    }
}
