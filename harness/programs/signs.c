// Each request must be signed over all that the receiver has said so far, which only the real sender can do.
// The sender counts its requests in its heap, in new mappings and in memory that it shares with the receiver.
// The bug needs two changed requests: one that raises the limit, and a later one that uses it.
// Usage: signs [TRANSPORT]
#include "framed.h"
#include <sys/mman.h>

enum { SET_LIMIT = 1, LOOK_UP };

struct body {
    uint64_t signature, counts, value;
};

static uint64_t transcript = 1;
static unsigned char *shared_count;

static uint64_t mix(uint64_t hash, uint64_t word) { return (hash ^ word ^ word >> 29) * 0x9e3779b97f4a7c15; }

static void sender(void) {
    unsigned char *heap_count = calloc(1, 1 << 16);
    for (uint32_t turn = 0; turn < 4; turn++) {
        unsigned char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct body body = {mix(transcript, 77), ++heap_count[1 << 15] | ++*shared_count << 8 | ++*page << 16, 3};
        struct message reply = request(turn % 2 ? LOOK_UP : SET_LIMIT, &body, sizeof body);
        transcript = mix(transcript, word_at(&reply, 0));
    }
}

static HANDLER uint64_t on_look_up(uint64_t limit, uint64_t index) {
    static uint64_t table[16];
    if (index > limit)
        return 0;
    if (index >= 16)
        abort();
    return table[index];
}

// A signature that was compared as it is could be read off the comparison.
static HANDLER uint64_t blind(uint64_t signature) { return mix(5, signature); }

static HANDLER uint64_t on_large_limit(uint64_t limit) { return limit | 1; }

int main(int argc, char **argv) {
    shared_count = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    start_sender(argc > 1 ? argv[1] : "stream", sender);
    uint64_t limit = 0;
    for (struct message message; receive(&message) && blind(word_at(&message, 0)) == blind(mix(transcript, 77));) {
        uint64_t value = word_at(&message, 2), answer = 0;
        if (message.type == SET_LIMIT)
            answer = limit = value > 100 ? on_large_limit(value) : value % 16;
        else if (message.type == LOOK_UP)
            answer = on_look_up(limit, value);
        answer = mix(mix(transcript, answer), *shared_count > 4);
        transcript = mix(transcript, answer);
        transmit(message.type, &answer, sizeof answer);
    }
    return 0;
}
