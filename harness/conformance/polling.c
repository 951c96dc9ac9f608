// poll, select and epoll.
#include "cases.h"

static int ends[2], epoll;
static volatile int signals;

static void count_signal(int signal) {
    signals++;
}

static void *write_later(void *unused) {
    settle();
    return outcome(write(ends[1], "a", 1));
}

#define WATCH(operation, fd, wanted) \
    CALL(epoll_ctl, epoll, EPOLL_CTL_##operation, fd, (&(struct epoll_event){wanted, {.u64 = 0x100000000 + fd}}))
#define COLLECT(most) BYTES(buffer, 12 * CALL(epoll_wait, epoll, buffer, most, 0))

CASE(poll) {
    CALL(pipe, ends);
    struct pollfd all[] = {{ends[0], POLLIN, -1}, {-1, POLLIN, -1}, {ends[1], POLLIN, -1}, {ends[1], POLLOUT},
            {CLOSED, 0}};
    CALL(poll, all, 5, -1), BYTES(all, sizeof all), CALL(poll, all, 3, 0), CALL(poll, all, 3, 9000);
    CALL(poll, NULL, 0, 9000);
    CALL(poll, BAD_ADDRESS, 1, 0), CALL(poll, all, -1, 0);
    pthread_t writer = start(write_later, 0);
    CALL(poll, all, 3, 600000), BYTES(all, sizeof all), finish(writer);
    close(ends[1]), all[0].events = 0, CALL(ppoll, all, 3, NULL, NULL, 8), BYTES(all, sizeof all);
    struct timespec left = {600, 0};
    CALL(ppoll, all, 1, &left, NULL, 8), SHOW(left.tv_sec > 500);
    CALL(ppoll, all, 1, NULL, buffer, 4), CALL(ppoll, all, 1, (&(struct timespec){0, -1}), NULL, 8);
}

CASE(select) {
    fd_set sets[3] = {};
    struct timeval left = {600, 0};
    CALL(pipe, ends);
    for (int index = 0; index < 3; index++)
        FD_SET(ends[0], sets + index), FD_SET(ends[1], sets + index);
    CALL(select, ends[1] + 1, sets, sets + 1, sets + 2, &left), SHOW(left.tv_sec > 500);
    BYTES(sets, 8), BYTES(sets + 1, 8), BYTES(sets + 2, 8);
    FD_SET(ends[0], sets), left.tv_sec = 9, CALL(select, 64, sets, NULL, NULL, &left), BYTES(sets, 8);
    SHOW(left.tv_sec);
    pthread_t writer = start(write_later, 0);
    FD_SET(ends[0], sets), CALL(pselect6, 64, sets, NULL, NULL, NULL, NULL), BYTES(sets, 8), finish(writer);
    FD_SET(40, sets), CALL(select, 41, sets, NULL, NULL, NULL), CALL(select, 40, sets, NULL, NULL, NULL);
    BYTES(sets, 8);
    CALL(select, -1, NULL, NULL, NULL, NULL), CALL(select, 9, BAD_ADDRESS, NULL, NULL, NULL);
    CALL(select, 0, NULL, NULL, NULL, (&(struct timeval){-1, 0}));
    CALL(pselect6, 0, NULL, NULL, NULL, SECONDS(0), NULL);
    close(ends[0]), sets[0] = (fd_set){}, FD_SET(ends[1], sets), CALL(select, 64, sets, NULL, NULL, NULL);
}

CASE(waiting_under_a_mask) {
    uint64_t none = 0, usr1 = 1 << (SIGUSR1 - 1), now;
    struct pollfd ready = {open("/dev/null", O_RDONLY), POLLIN};
    epoll = epoll_create1(0), handle(SIGUSR1, count_signal, SA_RESTART), RAW(rt_sigprocmask, SIG_BLOCK, &usr1, NULL, 8);
    raise(SIGUSR1), CALL(ppoll, &ready, 1, NULL, &none, 8), SHOW(signals), CALL(ppoll, NULL, 0, NULL, &none, 8);
    SHOW(signals);
    raise(SIGUSR1), CALL(ppoll, NULL, 0, SECONDS(0), &none, 8), SHOW(signals);
    raise(SIGUSR1), CALL(pselect6, 0, NULL, NULL, NULL, SECONDS(0), ((long[]){(long)&none, 8})), SHOW(signals);
    raise(SIGUSR1), CALL(epoll_pwait, epoll, buffer, 1, 0, &none, 8), SHOW(signals);
    CALL(epoll_pwait, epoll, buffer, 1, -1, &none, 8), SHOW(signals);
    raise(SIGUSR1), CALL(epoll_pwait2, epoll, buffer, 1, NULL, &none, 8), SHOW(signals);
    CALL(epoll_pwait2, epoll, buffer, 1, SECONDS(0), NULL, 8), RAW(rt_sigprocmask, SIG_UNBLOCK, &usr1, &now, 8);
    SHOW(now);
}

CASE(epoll_refusals) {
    CALL(epoll_create, 0), CALL(epoll_create1, 1), epoll = CALL(epoll_create, 1), CALL(pipe, ends);
    WATCH(MOD, ends[0], 0), WATCH(DEL, ends[0], 0), WATCH(ADD, ends[0], 0), WATCH(ADD, ends[0], 0);
    WATCH(ADD, epoll, 0);
    WATCH(ADD, CLOSED, 0), CALL(epoll_ctl, epoll, 9, ends[0], buffer);
    CALL(epoll_ctl, epoll, EPOLL_CTL_ADD, ends[1], NULL);
    CALL(epoll_ctl, ends[0], EPOLL_CTL_ADD, ends[1], buffer), CALL(epoll_ctl, epoll, EPOLL_CTL_DEL, ends[0], NULL);
    WATCH(ADD, ends[1], EPOLLOUT | EPOLLEXCLUSIVE | EPOLLONESHOT), WATCH(ADD, ends[1], EPOLLOUT | EPOLLEXCLUSIVE);
    WATCH(MOD, ends[1], EPOLLOUT);
    COLLECT(0), COLLECT(-1), CALL(epoll_wait, epoll, BAD_ADDRESS, 1, 0), COLLECT(1);
}

CASE(levels_take_turns) {
    epoll = epoll_create1(0);
    int first = eventfd(0, 0), second = eventfd(0, 0), third = eventfd(1, 0);
    WATCH(ADD, first, EPOLLIN), WATCH(ADD, second, EPOLLIN), WATCH(ADD, third, EPOLLIN);
    eventfd_write(second, 1), eventfd_write(first, 1), COLLECT(9), COLLECT(1), COLLECT(1), COLLECT(2);
    READ(second, 8), COLLECT(9), WATCH(MOD, second, EPOLLOUT), WATCH(DEL, third, 0), COLLECT(9);
}

CASE(edges) {
    epoll = epoll_create1(0), CALL(pipe, ends), WATCH(ADD, ends[0], EPOLLIN | EPOLLET);
    WATCH(ADD, ends[1], EPOLLOUT | EPOLLET);
    COLLECT(9), COLLECT(9), WRITE(ends[1], "ab"), COLLECT(9), COLLECT(9), WRITE(ends[1], "c"), COLLECT(9);
    READ(ends[0], 1), COLLECT(9), WATCH(MOD, ends[0], EPOLLIN | EPOLLET), COLLECT(9), close(ends[1]), COLLECT(9);
    COLLECT(9);
    CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, ends), WATCH(ADD, ends[0], EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
    COLLECT(9);
    WRITE(ends[0], "ab"), COLLECT(9), READ(ends[1], 1), COLLECT(9), READ(ends[1], 1), COLLECT(9), WRITE(ends[1], "c");
    COLLECT(9);
    shutdown(ends[1], SHUT_WR), COLLECT(9), close(ends[1]), COLLECT(9), COLLECT(9);
}

CASE(one_shot) {
    epoll = epoll_create1(0), CALL(pipe, ends), WATCH(ADD, ends[0], EPOLLIN | EPOLLONESHOT), WRITE(ends[1], "a");
    COLLECT(9);
    WRITE(ends[1], "a"), close(ends[1]), COLLECT(9), EVENTS(epoll), WATCH(MOD, ends[0], EPOLLIN | EPOLLONESHOT);
    EVENTS(epoll), COLLECT(9);
}

CASE(a_watch_lives_as_long_as_its_file) {
    epoll = epoll_create1(0);
    int fd = eventfd(1, 0), copy = dup(fd);
    WATCH(ADD, fd, EPOLLIN), WATCH(ADD, copy, EPOLLIN), close(fd), COLLECT(9), WATCH(DEL, fd, 0);
    fd = eventfd(0, 0), WATCH(ADD, fd, EPOLLOUT), COLLECT(9), close(copy), COLLECT(9);
}

CASE(nested) {
    int innermost = epoll = epoll_create1(0);
    CALL(pipe, ends), WATCH(ADD, ends[0], EPOLLIN);
    int inner = epoll;
    epoll = epoll_create1(0), WATCH(ADD, inner, EPOLLIN), COLLECT(9), CALL(epoll_wait, epoll, buffer, 1, 9000);
    pthread_t writer = start(write_later, 0);
    BYTES(buffer, 12 * CALL(epoll_wait, epoll, buffer, 9, -1)), finish(writer), READ(ends[0], 1), COLLECT(9);
    CALL(epoll_ctl, innermost, EPOLL_CTL_ADD, epoll, buffer);
}

static void *wait_once(void *unused) {
    struct epoll_event event;
    return outcome(epoll_wait(epoll, &event, 1, 600000));
}

CASE(an_edge_wakes_one_waiter) {
    epoll = epoll_create1(0), CALL(pipe, ends), WATCH(ADD, ends[0], EPOLLIN | EPOLLET);
    pthread_t one = start(wait_once, 0), other = start(wait_once, 0);
    settle(), WRITE(ends[1], "a"), SHOW(finish(one) + finish(other));
    one = start(wait_once, 0), settle(), WATCH(ADD, ends[1], EPOLLOUT), SHOW(finish(one));
}
