// Clocks, sleeps and timers. Lengths of time are noted to the nearest minute, so that real delays do not show.
#include "cases.h"
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>

#define MINUTES(time) (((time).tv_sec + 30) / 60)
#define EVERY(first, interval) (&(struct itimerspec){{60 * (interval), 0}, {60 * (first), 0}})
#define SETTING(setting) NOTE("  in %ld min, then every %ld", MINUTES(setting.it_value), MINUTES(setting.it_interval))

static struct itimerspec setting, often = {{0, 1000000}, {0, 1000000}};
static volatile int signals;

static void count_signal(int signal) {
    signals++;
}

static struct timespec now(int clock) {
    struct timespec time = {};
    clock_gettime(clock, &time);
    return time;
}

static long minutes_since(int clock, struct timespec then) {
    return (now(clock).tv_sec - then.tv_sec + 30) / 60;
}

// For ten periods of `often`, none of which a replay skips.
static void stay_busy(void) {
    struct timespec began = now(CLOCK_MONOTONIC), time = began;
    while ((time.tv_sec - began.tv_sec) * 1000000000 + time.tv_nsec - began.tv_nsec < 10 * often.it_interval.tv_nsec)
        time = now(CLOCK_MONOTONIC);
}

CASE(clocks) {
    struct timespec time;
    struct timeval day;
    struct rusage usage;
    time_t seconds;
    for (int clock = 0; clock <= 12; clock++)
        if (clock != CLOCK_REALTIME_ALARM && clock != CLOCK_BOOTTIME_ALARM)
            SHOW(clock), CALL(clock_gettime, clock, &time), CALL(clock_getres, clock, &time);
    CALL(clock_gettime, CLOCK_MONOTONIC, BAD_ADDRESS), CALL(gettimeofday, &day, buffer), CALL(gettimeofday, NULL, NULL);
    CALL(gettimeofday, BAD_ADDRESS, NULL), SHOW(TRY(time, &seconds) == seconds), SHOW(labs(seconds - day.tv_sec) < 30);
    SHOW(minutes_since(CLOCK_REALTIME, *SECONDS(seconds))), TRY(times, buffer), TRY(times, BAD_ADDRESS);
    CALL(getrusage, RUSAGE_SELF, &usage), CALL(getrusage, RUSAGE_THREAD, &usage), CALL(getrusage, 7, &usage);
    CALL(getrusage, RUSAGE_CHILDREN, &usage), SHOW(usage.ru_utime.tv_usec);
}

CASE(sleeps) {
    struct timespec start = now(CLOCK_MONOTONIC), wall = now(CLOCK_REALTIME), work = now(CLOCK_PROCESS_CPUTIME_ID);
    CALL(nanosleep, SECONDS(120), NULL), SHOW(minutes_since(CLOCK_MONOTONIC, start)), CALL(nanosleep, SECONDS(0), NULL);
    CALL(clock_nanosleep, CLOCK_REALTIME, TIMER_ABSTIME, SECONDS(wall.tv_sec + 300), NULL);
    SHOW(minutes_since(CLOCK_REALTIME, wall));
    CALL(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, SECONDS(0), NULL);
    SHOW(minutes_since(CLOCK_PROCESS_CPUTIME_ID, work));
    CALL(nanosleep, SECONDS(-1), NULL), CALL(nanosleep, (&(struct timespec){0, 1000000000}), NULL);
    CALL(nanosleep, NULL, NULL);
    CALL(clock_nanosleep, 99, 0, SECONDS(0), NULL), CALL(clock_nanosleep, CLOCK_MONOTONIC_COARSE, 0, SECONDS(0), NULL);
}

CASE(alarms) {
    struct itimerval old, every = {{120, 0}, {60, 0}};
    struct timespec start = now(CLOCK_MONOTONIC), left = {};
    handle(SIGALRM, count_signal, SA_RESTART);
    CALL(alarm, 600), SHOW((RAW(alarm, 180) + 30) / 60), CALL(getitimer, ITIMER_REAL, &old), SETTING(old);
    CALL(nanosleep, SECONDS(1200), &left), SHOW(left.tv_sec > 0), SHOW(signals);
    SHOW(minutes_since(CLOCK_MONOTONIC, start)), CALL(alarm, 0);
    CALL(setitimer, ITIMER_REAL, &every, &old), SETTING(old), CALL(pause), CALL(pause);
    SHOW(minutes_since(CLOCK_MONOTONIC, start));
    CALL(setitimer, ITIMER_REAL, &(struct itimerval){}, &old), SETTING(old), SHOW(signals);
    CALL(setitimer, 9, &every, NULL), CALL(getitimer, 9, &old), CALL(getitimer, ITIMER_REAL, NULL);
    every.it_value.tv_usec = 1000000, CALL(setitimer, ITIMER_REAL, &every, NULL);
}

CASE(timerfd) {
    struct timespec start = now(CLOCK_MONOTONIC);
    uint64_t count;
    int fd = CALL(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC);
    CALL(timerfd_create, CLOCK_PROCESS_CPUTIME_ID, 0), CALL(timerfd_create, CLOCK_REALTIME, 1);
    CALL(timerfd_settime, fd, 8, EVERY(1, 0), NULL), CALL(timerfd_settime, fd, 0, EVERY(-1, 0), NULL);
    CALL(timerfd_settime, fd, 0, NULL, NULL);
    CALL(timerfd_settime, fd, 0, EVERY(3, 2), &setting), SETTING(setting), CALL(timerfd_gettime, fd, &setting);
    SETTING(setting), EVENTS(fd);
    READ(fd, 7), READ(fd, 99), SHOW(minutes_since(CLOCK_MONOTONIC, start)), READ(fd, 8);
    SHOW(minutes_since(CLOCK_MONOTONIC, start));
    CALL(timerfd_settime, fd, 0, &often, &setting), SETTING(setting), stay_busy(), EVENTS(fd);
    CALL(read, fd, &count, 8), SHOW(count > 1);
    stay_busy(), CALL(timerfd_settime, fd, 0, EVERY(0, 5), NULL), EVENTS(fd), CALL(timerfd_gettime, fd, &setting);
    SETTING(setting);
    CALL(timerfd_settime, fd, TFD_TIMER_ABSTIME, (&(struct itimerspec){.it_value = start}), NULL), READ(fd, 8);
    start.tv_sec += 20 * 60, CALL(timerfd_settime, fd, TFD_TIMER_ABSTIME, (&(struct itimerspec){.it_value = start}),
            NULL);
    CALL(poll, (&(struct pollfd){fd, POLLIN}), 1, -1), SHOW(minutes_since(CLOCK_MONOTONIC, start));
}

CASE(expirations_add_up) {
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(fd, 0, EVERY(2, 2), NULL), sleep(7 * 60), EVENTS(fd), READ(fd, 8), timerfd_gettime(fd, &setting);
    SETTING(setting);
}

CASE(posix_timers) {
    struct sigevent event = {.sigev_value.sival_int = 77, .sigev_signo = SIGRTMIN, .sigev_notify = SIGEV_SIGNAL};
    uint64_t wanted = 1UL << (SIGRTMIN - 1);
    siginfo_t info;
    int id, silent;
    RAW(rt_sigprocmask, SIG_BLOCK, &wanted, NULL, 8), CALL(timer_create, CLOCK_MONOTONIC, &event, &id), SHOW(id);
    CALL(timer_settime, id, 0, EVERY(2, 2), NULL), CALL(timer_gettime, id, &setting), SETTING(setting);
    CALL(rt_sigtimedwait, &wanted, &info, NULL, 8), SHOW(info.si_code), SHOW(info.si_int), SHOW(info.si_timerid);
    SHOW(info.si_overrun);
    // While its signal is pending a timer counts overruns, and queues no second one.
    CALL(timer_settime, id, 0, &often, NULL), stay_busy();
    CALL(rt_sigtimedwait, &wanted, &info, NULL, 8), SHOW(info.si_overrun > 0);
    SHOW(TRY(timer_getoverrun, id) == info.si_overrun);
    CALL(timer_settime, id, 0, EVERY(0, 0), NULL);
    event.sigev_notify = SIGEV_NONE, CALL(timer_create, CLOCK_REALTIME, &event, &silent), SHOW(silent);
    CALL(timer_settime, silent, 0, EVERY(9, 0), NULL), CALL(timer_settime, silent, 0, EVERY(0, 0), &setting);
    SETTING(setting);
    CALL(timer_delete, silent), CALL(timer_delete, silent), CALL(timer_gettime, silent, &setting);
    CALL(timer_getoverrun, 99);
    CALL(timer_create, CLOCK_MONOTONIC, NULL, &silent), SHOW(silent), CALL(timer_settime, silent, 0, NULL, NULL);
    CALL(timer_create, 99, NULL, &id), event.sigev_notify = 9, CALL(timer_create, CLOCK_MONOTONIC, &event, &id);
    event.sigev_notify = SIGEV_THREAD_ID, event._sigev_un._tid = 1, CALL(timer_create, CLOCK_MONOTONIC, &event, &id);
}

static int rung;

static void ring(union sigval value) {
    eventfd_write(rung, value.sival_int);
}

CASE(a_timer_that_starts_a_thread) {
    struct sigevent event = {.sigev_value.sival_int = 5, .sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring};
    timer_t timer;
    rung = eventfd(0, 0), SHOW(timer_create(CLOCK_MONOTONIC, &event, &timer));
    SHOW(timer_settime(timer, 0, EVERY(1, 0), NULL));
    READ(rung, 8);
}
