// Usage: faults HOW [TRANSPORT [SIZE]]. A resize above 1000 goes wrong in the way that HOW names.
// The sender asks for SIZE. The receiver exits on a hello of another VERSION.
#include "framed.h"
#include <signal.h>
#include <sys/mman.h>

#ifndef VERSION
#define VERSION 1
#endif

enum { HELLO = 1, NAME, RESIZE, ANSWER };

static const char *how;
static uint64_t requested = 40;
static volatile int zero, sink;
static char *volatile pointer;

HANDLER static void write_null(void) { *pointer = 1; }

HANDLER static void read_past_file(void) {
    pointer = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    sink = *pointer;
}

HANDLER static void give_up(void) {
    fputs("giving up \033[31m\n", stderr);
    abort();
}

HANDLER static void trap(void) { __builtin_trap(); }
HANDLER static void divide(void) { sink = 1000 / zero; }
HANDLER static void shift(void) { sink = 1 << (zero + 40); }
HANDLER static void count(void) { sink++; }

HANDLER static int recurse(int depth) {
    count();
    return zero ? 0 : recurse(depth + 1) + sink;
}

HANDLER static void spin(void) {
    while (!zero)
        count();
}

HANDLER static void hoard(void) {
    while (!zero)
        pointer = malloc(64 << 20);
}

HANDLER static void use_freed(void) {
    pointer = malloc(8);
    free(pointer);
    sink = *pointer;
}

HANDLER static void overflow_heap(void) {
    pointer = malloc(8);
    pointer[8] = 1;
}

HANDLER static void copy_name(const struct message *message) {
    char name[24];
    pointer = name;
    for (uint32_t index = 0; index < message->length; index++)
        pointer[index] = message->body[index];
    pointer = NULL;
}

static int is(const char *name) { return !strcmp(how, name); }

HANDLER static void on_resize(uint64_t size) {
    if (size <= 1000)
        return;
    if (is("segv") || (is("two") && size % 2))
        write_null();
    if (is("abort") || is("two"))
        give_up();
    if (is("bus"))
        read_past_file();
    if (is("trap"))
        trap();
    if (is("divide"))
        divide();
    if (is("shift"))
        shift();
    if (is("recurse"))
        recurse(0);
    if (is("spin"))
        spin();
    if (is("hoard"))
        hoard();
    if (is("overflow"))
        overflow_heap();
    if (is("use-freed"))
        use_freed();
    if (is("exit"))
        exit(255);
    if (is("hang-up") && close(input) == 0)
        pause();
    if (is("terminate"))
        raise(SIGTERM);
    count();
}

static void sender(void) {
    uint64_t version = VERSION;
    request(HELLO, &version, sizeof version);
    request(NAME, "a window", 8);
    request(NAME, "its other name", 14);
    request(RESIZE, &requested, sizeof requested);
}

int main(int argc, char **argv) {
    how = argc > 1 ? argv[1] : "none";
    if (argc > 3)
        requested = atoi(argv[3]);
    start_sender(argc > 2 ? argv[2] : "stream", sender);
    struct message message;
    if (!receive(&message) || message.type != HELLO || word_at(&message, 0) != VERSION)
        return 1;
    do {
        if (message.type == NAME && is("smash"))
            copy_name(&message);
        if (message.type == RESIZE)
            on_resize(word_at(&message, 0));
        transmit(ANSWER, &message.type, sizeof message.type);
    } while (receive(&message));
    return 0;
}
