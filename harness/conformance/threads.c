// Threads, futexes, and the locks that the C library builds on them.
#include "cases.h"
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/prctl.h>

static int word, other_word;

static struct timespec in_a_minute(int clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_sec += 60;
    return time;
}

static void *wait_on_word(void *bits) {
    return outcome(RAW(futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, NULL, bits));
}

CASE(futex_refusals) {
    struct timespec soon = in_a_minute(CLOCK_REALTIME);
    CALL(futex, &word, FUTEX_WAIT, 1, NULL), CALL(futex, &word, FUTEX_WAIT, 0, SECONDS(0));
    CALL(futex, &word, FUTEX_WAIT, 0, SECONDS(9));
    CALL(futex, &word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, &soon, NULL, -1);
    CALL(futex, &word, FUTEX_WAIT, 0, SECONDS(-1));
    CALL(futex, (char *)&word + 1, FUTEX_WAKE, 1), CALL(futex, BAD_ADDRESS, FUTEX_WAIT, 0, NULL);
    CALL(futex, &word, 99, 0);
    CALL(futex, &word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), CALL(futex, &word, FUTEX_WAKE, 1);
    CALL(futex, &word, FUTEX_CMP_REQUEUE, 1, 1, &other_word, 5), CALL(futex, &word, FUTEX_REQUEUE, -1, 1, &other_word);
    CALL(futex, &word, FUTEX_UNLOCK_PI), CALL(futex, &word, FUTEX_TRYLOCK_PI), SHOW(word == gettid());
    CALL(futex, &word, FUTEX_LOCK_PI, 0, NULL), CALL(futex, &word, FUTEX_UNLOCK_PI), SHOW(word);
}

CASE(waking_and_requeueing) {
    pthread_t threads[6];
    for (int index = 0; index < 6; index++)
        threads[index] = start(wait_on_word, 1 << index), settle();
    CALL(futex, &word, FUTEX_WAKE_BITSET_PRIVATE, 9, NULL, NULL, 4), SHOW(finish(threads[2]));
    CALL(futex, &word, FUTEX_WAKE_PRIVATE, 1), SHOW(finish(threads[0]));
    CALL(futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 1, 2, &other_word, 0), SHOW(finish(threads[1]));
    CALL(futex, &word, FUTEX_WAKE_OP_PRIVATE, 1, 1, &other_word, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0));
    SHOW(other_word);
    SHOW(finish(threads[5])), SHOW(finish(threads[3])), CALL(futex, &other_word, FUTEX_WAKE_PRIVATE, 9);
    SHOW(finish(threads[4]));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static long turn, total;
static _Thread_local long own = 5;

static void *take_turns(void *index) {
    own += (long)index, pthread_barrier_wait(&barrier);
    for (int round = 0; round < 20; round++) {
        pthread_mutex_lock(&mutex);
        while (turn % 4 != (long)index)
            pthread_cond_wait(&changed, &mutex);
        turn++, total = total * 3 % 1000003 + own++;
        pthread_cond_broadcast(&changed), pthread_mutex_unlock(&mutex);
    }
    return (void *)own;
}

CASE(conditions_and_thread_locals) {
    pthread_t threads[4];
    struct timespec soon = in_a_minute(CLOCK_REALTIME);
    sem_t semaphore;
    pthread_barrier_init(&barrier, NULL, 4);
    for (int index = 0; index < 4; index++)
        threads[index] = start(take_turns, index);
    for (int index = 0; index < 4; index++)
        SHOW(finish(threads[index]));
    SHOW(total), SHOW(own), pthread_mutex_lock(&mutex), SHOW(pthread_cond_timedwait(&changed, &mutex, &soon));
    pthread_mutex_unlock(&mutex);
    sem_init(&semaphore, 0, 0), soon = in_a_minute(CLOCK_MONOTONIC);
    SHOW(sem_clockwait(&semaphore, CLOCK_MONOTONIC, &soon));
}

static void make_mutex(int robustness, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes), pthread_mutexattr_setrobust(&attributes, robustness);
    pthread_mutexattr_setprotocol(&attributes, protocol), pthread_mutex_init(&mutex, &attributes);
}

static void *hold(void *unlocks) {
    long result = pthread_mutex_lock(&mutex);
    sleep(600);
    return (void *)(result + (unlocks ? pthread_mutex_unlock(&mutex) : 0));
}

CASE(robust_and_inheriting_locks) {
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        make_mutex(PTHREAD_MUTEX_ROBUST, protocol), SHOW(finish(start(hold, 0)));
        SHOW(pthread_mutex_lock(&mutex)), SHOW(pthread_mutex_consistent(&mutex)), SHOW(pthread_mutex_unlock(&mutex));
        for (int unlocks = 1; unlocks >= 0; unlocks--) {
            pthread_t holder = start(hold, unlocks);
            struct timespec soon = in_a_minute(CLOCK_REALTIME);
            settle(), SHOW(pthread_mutex_trylock(&mutex)), SHOW(pthread_mutex_timedlock(&mutex, &soon));
            SHOW(pthread_mutex_lock(&mutex)), SHOW(pthread_mutex_unlock(&mutex)), SHOW(finish(holder));
        }
        SHOW(pthread_mutex_lock(&mutex));
    }
}

static void ignore(int signal) {}

CASE(a_signal_does_not_end_the_wait_for_an_inheriting_lock) {
    make_mutex(PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT), handle(SIGUSR1, ignore, 0), pthread_mutex_lock(&mutex);
    pthread_t waiter = start(hold, 1);
    settle(), pthread_kill(waiter, SIGUSR1), settle(), SHOW(pthread_mutex_unlock(&mutex)), SHOW(finish(waiter));
}

// Keeps a value in both halves of a vector register, in the x87 stack and in the rounding mode, across a wait.
static void *keep_registers(void *seed) {
    uint64_t before[4] = {(long)seed, 2, 3, (long)seed * 7}, after[4], number = SYS_nanosleep, stacked;
    unsigned mode = 0x1f80 | (long)seed << 13, rounding = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode);
    asm volatile("vmovdqu %3, %%ymm12; fildq %3; syscall; fistpq %2; vmovdqu %%ymm12, %0"
                 : "=m"(after), "+a"(number), "=m"(stacked) : "m"(before), "D"(SECONDS(5)), "S"(0) : "rcx", "r11",
                     "xmm12", "memory");
    long is_kept = !memcmp(before, after, sizeof after) && stacked == before[0] && __builtin_ia32_stmxcsr() == mode;
    __builtin_ia32_ldmxcsr(rounding);
    return (void *)is_kept;
}

CASE(vector_registers) {
    if (!__builtin_cpu_supports("avx"))
        return;
    pthread_t one = start(keep_registers, 1), other = start(keep_registers, 2);
    SHOW(keep_registers((void *)3)), SHOW(finish(one)), SHOW(finish(other));
}

static volatile int flag;

static void *raise_flag(void *unused) {
    flag = 1;
    return NULL;
}

CASE(spinning) {
    CALL(sched_yield);
    pthread_t thread = start(raise_flag, 0);
    while (!flag)
        sched_yield();
    finish(thread), flag = 0, thread = start(raise_flag, 0);
    while (!flag)
        continue;
    finish(thread);
}

static void say_goodbye(void *text) {
    NOTE("  %s", (char *)text);
}

static void *wait_for_ever(void *unused) {
    pthread_cleanup_push(say_goodbye, "cancelled");
    pause();
    pthread_cleanup_pop(0);
    return NULL;
}

CASE(cancelling) {
    pthread_t thread = start(wait_for_ever, 0);
    settle(), pthread_cancel(thread), SHOW(finish(thread) == (long)PTHREAD_CANCELED);
}

static void *describe_self(void *unused) {
    char name[16];
    long head, length;
    SHOW(TRY(gettid) != TRY(getpid)), CALL(prctl, PR_GET_NAME, name), BYTES(name, 16);
    CALL(prctl, PR_SET_NAME, "a name that is too long"), CALL(prctl, PR_GET_NAME, name), BYTES(name, 16);
    CALL(get_robust_list, 0, &head, &length), SHOW(length), CALL(set_robust_list, head, 23);
    CALL(set_robust_list, head, 24);
    word = 1, SHOW(TRY(set_tid_address, &word) == gettid());
    return outcome(LAST(exit, 0));
}

CASE(a_threads_own_state) {
    char name[16];
    start(describe_self, 0), settle(), SHOW(word), CALL(prctl, PR_GET_NAME, name), BYTES(name, 16);
}
