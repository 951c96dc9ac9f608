// Usage: triaged HOW. Faults that are hard to tell apart, or to tell from a stop that is meant.
#include "framed.h"
#include <assert.h>
#include <pthread.h>
#include <semaphore.h>

enum { MOVE = 1, RESIZE, NAME };

static const char *how;
static volatile int sink, table[4];
static volatile int *volatile nowhere;
static pthread_mutex_t windows = PTHREAD_MUTEX_INITIALIZER, screens = PTHREAD_MUTEX_INITIALIZER;
static sem_t turn;

static int is(const char *name) { return !strcmp(how, name); }

HANDLER static void fatal(const char *why) {
    fprintf(stderr, "FATAL: %s\n", why);
    is("fatal-exit") ? exit(1) : abort();
}

HANDLER static void give_up(void) {
    sink = 1;
    abort();
}

static void *lock_the_other_way(void *unused) {
    pthread_mutex_lock(&screens);
    sem_post(&turn);
    pthread_mutex_lock(&windows);
    return unused;
}

static void *lock_crosswise(void *unused) {
    pthread_mutex_lock(&windows);
    pthread_create(&(pthread_t){0}, NULL, lock_the_other_way, NULL);
    sem_wait(&turn);
    pthread_mutex_lock(&screens);
    return unused;
}

HANDLER static void on_move(uint64_t x) {
    if (is("asserts")) {
        assert(x < 1000 || x % 2);
        assert(x < 1000 || x % 2 == 0);
    }
    if (is("lines") && x >= 1000 && x % 2)
        nowhere[0] = 1;
    if (is("lines") && x >= 1000)
        nowhere[1] = 2;
    if (is("index") && x % 2)
        sink = table[x];
    else if (is("index"))
        table[x & ~3ul] == 7 ? sink++ : sink--;
    if (!strncmp(how, "fatal", 5) && x >= 1000)
        fatal("off the screen");
    if (is("relock") && x >= 1000 && !pthread_mutex_lock(&windows))
        pthread_mutex_lock(&windows);
    if (is("unwoken") && x >= 1000)
        sem_wait(&turn);
    if (is("crosswise") && x >= 1000 && !sink++)
        pthread_create(&(pthread_t){0}, NULL, lock_crosswise, NULL);
    if (is("checks") && x >= 1000)
        assert(x == 0);
    sink = sink;
}

HANDLER static void on_resize(uint64_t width) {
    if (is("fatal") && width >= 1000)
        give_up();
    if (is("checks") && width >= 1000)
        assert(width == 1);
    sink = sink;
}

static void sender(void) {
    uint64_t small = 2;
    request(MOVE, &small, sizeof small);
    request(NAME, "a window", 8);
    request(RESIZE, &small, sizeof small);
}

int main(int argc, char **argv) {
    how = argc > 1 ? argv[1] : "none";
    sem_init(&turn, 0, 0);
    start_sender("stream", sender);
    for (struct message message; receive(&message); transmit(0, "", 0)) {
        if (message.type == MOVE)
            on_move(word_at(&message, 0));
        if (message.type == RESIZE)
            on_resize(word_at(&message, 0));
    }
}
