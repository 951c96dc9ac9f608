// Each message changes one of a few mappings, some of them older than the snapshot. The reply sums up all of them.
#include "framed.h"
#include <sys/mman.h>

enum { MAP, UNMAP, WRITE, PROTECT, DROP, GROW_HEAP, PIPE, ACTIONS };
enum { SLOTS = 4, PAGES = 6, PAGE = 4096 };

static struct slot {
    unsigned char *memory;
    int is_read_only;
} slots[SLOTS];
static int ends[2];
static uint64_t history;

static void act(unsigned action, struct slot *slot, unsigned value) {
    unsigned char *memory = slot->memory, *block, byte = value;
    if (action == MAP && !memory)
        *slot = (struct slot){mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    if (action == UNMAP && memory && !munmap(memory, PAGES * PAGE))
        slot->memory = NULL;
    if (action == WRITE && memory && !slot->is_read_only)
        memory[value % PAGES * PAGE] += 1 + value;
    if (action == PROTECT && memory)
        mprotect(memory, PAGES * PAGE, (slot->is_read_only ^= 1) ? PROT_READ : PROT_READ | PROT_WRITE);
    if (action == DROP && memory)
        madvise(memory + value % PAGES * PAGE, PAGE, MADV_DONTNEED);
    if (action == GROW_HEAP && (block = malloc(100000)))
        history += ++((volatile unsigned char *)block)[50000];
    if (action == PIPE && write(ends[1], &byte, 1) == 1 && value % 2 && read(ends[0], &byte, 1) == 1)
        history = 31 * history + byte;
}

static void sender(void) {
    for (unsigned count = 0; count < 40; count++)
        request(count % 2 ? WRITE : count * 5 % ACTIONS, (unsigned char[]){count / 3, count * 11}, 2);
}

int main(void) {
    for (int index = 0; index < 3; index++) {
        act(MAP, &slots[index], 0);
        act(WRITE, &slots[index], index);
    }
    act(PROTECT, &slots[2], 0);
    start_sender("stream", sender);
    if (pipe(ends))
        return 1;
    for (struct message message; receive(&message); transmit(0, &history, sizeof history)) {
        act(message.type % ACTIONS, &slots[message.body[0] % SLOTS], message.body[1]);
        for (int index = 0; index < SLOTS * PAGES; index++)
            history = 31 * history + (slots[index / PAGES].memory ? slots[index / PAGES].memory[index % PAGES * PAGE] : 7);
    }
    return 0;
}
