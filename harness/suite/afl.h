/* The broker's handlers under AFL++, in persistent mode with the input in shared memory.
 *
 * An input is the messages one after another. Each follows its step, if the broker has steps (steps.h), and its
 * size in a byte, if the broker takes packets. Replies go nowhere and time is a variable, so a run makes no system
 * call but those of the handlers.
 */
#ifndef SUITE_AFL_H
#define SUITE_AFL_H

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

__AFL_FUZZ_INIT();

#ifdef OVERLAPS
static __thread int is_main_thread;
static _Atomic unsigned worker_replies;

/* The real one is a system call, at which another thread may get the core. */
static void send_reply(int peer, const struct writer *reply)
{
    if (!is_main_thread) {
        worker_replies++;
        sched_yield();
    }
}

static int worker_is_busy(void)
{
    pthread_mutex_lock(&worker.lock);
    int is_busy = worker.finished != worker.added;
    pthread_mutex_unlock(&worker.lock);
    return is_busy;
}
#else
static void send_reply(int peer, const struct writer *reply)
{
    /* Keeps the compiler from dropping the work that made the reply. */
    __asm__ volatile("" : : "r"(reply) : "memory");
}
#endif

#ifdef DESCRIPTORS
static uint8_t offered;

static int take_descriptor(void)
{
    int file = make_descriptor(offered);
    offered = NO_DESCRIPTOR;
    return file;
}
#endif

#ifdef TIMER
static uint64_t clock_ms, timer_ms;

static uint64_t now_ms(void)
{
    return clock_ms;
}

static void set_timer(uint64_t deadline_ms)
{
    timer_ms = deadline_ms;
}

static void pass_time(unsigned seconds)
{
    uint64_t end = clock_ms + seconds * 1000;
    while (timer_ms && timer_ms <= end) {
        clock_ms = timer_ms;
        timer_ms = 0;
        on_timer();
    }
    clock_ms = end;
}
#endif

static void play_message(uint8_t step, struct reader message)
{
#if defined DESCRIPTORS
    offered = step;
    on_message(0, message);
#elif defined TIMER
    pass_time(step);
    on_message(0, message);
#elif defined LISTENS
    on_message(step % MAX_PEERS, message);
    if (step & HANG_UP_AFTER)
        on_hang_up(step % MAX_PEERS);
#elif defined OVERLAPS
    unsigned before = worker_replies;
    on_message(0, message);
    if (step % WAITS == UNTIL_IDLE)
        wait_for_worker();
    while (step % WAITS == UNTIL_WORKER_REPLIES && worker_replies == before && worker_is_busy())
        sched_yield();
#elif defined WORKER
    on_message(0, message);
    wait_for_worker();
#else
    on_message(0, message);
#endif
}

static void play(struct reader in)
{
#ifdef TIMER
    clock_ms = 1000;
#endif
    for (;;) {
        uint8_t step = 0;
#ifdef HAS_STEPS
        step = get_u8(&in);
#endif
#ifdef PACKETS
        size_t size = get_u8(&in);
#else
        size_t size = message_size(in.data, in.left);
#endif
        if (!size || size > MAX_MESSAGE || size > in.left)
            break;
        play_message(step, (struct reader){get_bytes(&in, size), size});
    }
#ifdef LISTENS
    for (int peer = 1; peer < MAX_PEERS; peer++)
        on_hang_up(peer);
#endif
    on_hang_up(0);
}

int main(void)
{
    __AFL_INIT();
    /* AFL++ leaves its stopped CmpLog process behind when it ends. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#ifdef OVERLAPS
    is_main_thread = 1;
#endif
#ifdef WORKER
    start_worker();
#endif
    const uint8_t *input = __AFL_FUZZ_TESTCASE_BUF;
    while (__AFL_LOOP(100000))
        play((struct reader){input, __AFL_FUZZ_TESTCASE_LEN});
    _exit(0);
}

#endif
