// Threads, signals, timers and children that were there before the snapshot.
#include "sockets.h"
#include <semaphore.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#define BIT(signal) (1UL << ((signal)-1))
#define HOURS(time) (((time).tv_sec + 1800) / 3600)
#define DAY (24 * 3600)

enum { READING, RECEIVING, ACCEPTING, POLLING, SELECTING, EPOLLING, LOCKING, TIMED, FLOCKING, SIGWAITING, SUSPENDED,
        WRITING, SLEEPING, WAYS };

static pthread_t threads[WAYS];
static int ends[WAYS][2], listener, file, signals, timer_fd, expired_fd, timer, child;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, robust;
static sem_t semaphore;
static char other_stack[1 << 16];
static _Thread_local long own;

static long block(int way, int fd) {
    static char much[100000];
    char name[16];
    fd_set set = {};
    struct timespec later;
    struct epoll_event event = {EPOLLIN};
    switch (way) {
    case READING: return pthread_mutex_lock(&robust), read(fd, name, 9);
    case RECEIVING: return recv(fd, name, 9, 0);
    case ACCEPTING: return accept(listener, NULL, NULL) > 0;
    case POLLING: return poll(&(struct pollfd){fd, POLLIN}, 1, DAY * 1000);
    case SELECTING: return FD_SET(fd, &set), select(fd + 1, &set, NULL, NULL, NULL);
    case EPOLLING: return epoll_ctl(ends[SLEEPING][0], EPOLL_CTL_ADD, fd, &event),
        epoll_wait(ends[SLEEPING][0], &event, 1, -1);
    case LOCKING: return pthread_mutex_lock(&mutex);
    case TIMED: return clock_gettime(CLOCK_REALTIME, &later), later.tv_sec += DAY, sem_timedwait(&semaphore, &later);
    case FLOCKING: return flock(ends[SLEEPING][1], LOCK_EX);
    case SIGWAITING: return RAW(rt_sigtimedwait, &(uint64_t){BIT(SIGHUP)}, NULL, NULL, 8);
    case SUSPENDED: return RAW(rt_sigsuspend, &(uint64_t){~BIT(SIGINT)}, 8);
    case WRITING: return RAW(write, ends[way][1], much, 65536), write(ends[way][1], much, 5);
    default: return nanosleep(SECONDS(4 * 3600 + 1800), NULL);
    }
}

static void *run(void *way) {
    uint64_t mask;
    char name[16] = "thread a";
    own = 100 + (long)way, name[7] += (long)way, prctl(PR_SET_NAME, name);
    void *result = outcome(block((long)way, ends[(long)way][0]));
    prctl(PR_GET_NAME, name), RAW(rt_sigprocmask, 0, NULL, &mask, 8);
    NOTE("  %s has %ld, and mask %#lx", name, own, mask);
    return result;
}

static void report(int signal) {
    char here;
    NOTE("  signal %d in %ld, on the other stack %d", signal, own, (size_t)(&here - other_stack) < sizeof other_stack);
}

void prepare(void) {
    pthread_mutexattr_t attributes;
    uint64_t blocked = BIT(SIGHUP) | BIT(SIGINT) | BIT(SIGUSR1) | BIT(SIGUSR2) | BIT(SIGRTMIN) | BIT(SIGALRM);
    if ((child = fork()) == 0)
        close(channel), pause(), _exit(0);
    RAW(rt_sigprocmask, SIG_BLOCK, &blocked, NULL, 8), handle(SIGINT, report, 0), handle(SIGUSR1, report, SA_ONSTACK);
    sigaltstack(&(stack_t){other_stack, 0, sizeof other_stack}, NULL), raise(SIGUSR1), kill(getpid(), SIGUSR2);
    sigqueue(getpid(), SIGRTMIN, (union sigval){1}), sigqueue(getpid(), SIGRTMIN, (union sigval){2});
    signals = RAW(signalfd4, -1, &(uint64_t){BIT(SIGUSR2) | BIT(SIGRTMIN) | BIT(SIGALRM)}, 8, SFD_NONBLOCK);

    struct itimerspec setting = {{DAY, 0}, {3 * 3600 + 600, 0}};
    timer_fd = timerfd_create(CLOCK_MONOTONIC, 0), timerfd_settime(timer_fd, 0, &setting, NULL), alarm(3 * 3600 + 300);
    expired_fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
    timerfd_settime(expired_fd, TFD_TIMER_ABSTIME, &(struct itimerspec){{}, {1}}, NULL);
    RAW(timer_create, CLOCK_MONOTONIC, (&(struct sigevent){{3}, SIGRTMIN}), &timer);
    setting.it_value.tv_sec += 300, RAW(timer_settime, timer, 0, &setting, NULL);

    for (int way = 0; way < SLEEPING; way++)
        way == RECEIVING ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends[way]) : RAW(pipe, ends[way]);
    file = make_file("file", ""), flock(file, LOCK_EX), ends[SLEEPING][0] = epoll_create1(0);
    ends[SLEEPING][1] = open("file", O_RDONLY);
    listener = bound(AF_UNIX, SOCK_STREAM, unix_address("@listener")), listen(listener, 1);
    pthread_mutexattr_init(&attributes), pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &attributes);
    pthread_mutex_lock(&mutex), sem_init(&semaphore, 0, 0);
    for (int way = 0; way < WAYS; way++)
        threads[way] = start(run, way);
}

static void read_signals(void) {
    for (struct signalfd_siginfo one; read(signals, &one, sizeof one) > 0;)
        NOTE("  signal %d, code %d, value %d", one.ssi_signo, one.ssi_code, one.ssi_int);
}

// An hour passes after each case.
CASE(timers_and_pending_signals) {
    struct itimerspec setting;
    struct itimerval alarm;
    CALL(timerfd_gettime, timer_fd, &setting), SHOW(HOURS(setting.it_value)), SHOW(HOURS(setting.it_interval));
    READ(expired_fd, 8);
    CALL(timer_gettime, timer, &setting), SHOW(HOURS(setting.it_value)), CALL(getitimer, ITIMER_REAL, &alarm);
    SHOW(HOURS(alarm.it_value));
    read_signals(), CALL(rt_sigprocmask, SIG_UNBLOCK, &(uint64_t){BIT(SIGUSR1)}, NULL, 8);
}

CASE(blocked_threads_go_on) {
    for (int way = 0; way < SLEEPING; way++) {
        SHOW(pthread_tryjoin_np(threads[way], NULL));
        switch (way) {
        case ACCEPTING: connected(AF_UNIX, SOCK_STREAM, unix_address("@listener")); break;
        case LOCKING: pthread_mutex_unlock(&mutex); break;
        case TIMED: sem_post(&semaphore); break;
        case FLOCKING: flock(file, LOCK_UN); break;
        case SIGWAITING: kill(getpid(), SIGHUP); break;
        case SUSPENDED: kill(getpid(), SIGINT); break;
        case WRITING: RAW(read, ends[way][0], buffer, 65536); break;
        default: RAW(write, ends[way][1], "go", 2);
        }
        SHOW(finish(threads[way]));
    }
    SHOW(pthread_mutex_lock(&robust));
}

CASE(a_frozen_child) {
    CALL(wait4, child, NULL, WNOHANG, NULL), CALL(kill, child, 0), CALL(kill, child, SIGKILL);
    note_end(__LINE__, child);
}

CASE(timers_fire) {
    poll(&(struct pollfd){signals, POLLIN}, 1, -1), read_signals(), EVENTS(timer_fd), READ(timer_fd, 8), read_signals();
    poll(&(struct pollfd){signals, POLLIN}, 1, -1), read_signals(), SHOW(pthread_tryjoin_np(threads[SLEEPING], NULL));
}

CASE(a_sleep_ends) {
    SHOW(finish(threads[SLEEPING]));
}
