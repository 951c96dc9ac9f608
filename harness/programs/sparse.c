// A receiver with a terabyte of untouched memory. A message picks places in it, which are then
// reached in every way, and must hold zeros each time that the same conversation is played.
#include "framed.h"
#include <sys/mman.h>
#include <sys/utsname.h>

#define GIB (1ul << 30)
#define PLACES 64

static void expect(int is_so) {
    if (!is_so)
        abort();
}

static void visit(char *place) {
    char *stored = place, *received = place + GIB, *sent = place + 2 * GIB, *named = place + 3 * GIB;
    char *protected = place + 4 * GIB, *replaced = place + 5 * GIB;
    int ends[2];
    expect(++*(volatile char *)stored == 1);
    expect(pipe(ends) == 0 && write(ends[1], sent, 1) == 1 && write(ends[1], stored, 1) == 1);
    expect(read(ends[0], received, 2) == 2 && !received[0] && received[1] == 1 && ++received[2] == 1);
    expect(uname((struct utsname *)named) == 0 && ++named[2000] == 1);
    expect(mprotect(protected, 4096, PROT_READ) == 0 && read(ends[0], protected, 0) == 0 && !*protected);
    expect(mprotect(protected, 4096, PROT_READ | PROT_WRITE) == 0 && ++*protected == 1);
    expect(mmap(replaced, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == replaced);
    expect(++*replaced == 1 && ++replaced[4096] == 1);
}

int main(void) {
    char *memory = mmap(NULL, PLACES * 16 * GIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    char is_visited[PLACES] = {0}, *early = memory + 333 * GIB;
    *early = 7;
    start_sender("stream", send_sizes);
    for (struct message message; receive(&message);) {
        uint64_t place = word_at(&message, 0) % PLACES;
        if (!is_visited[place]) {
            visit(memory + place * 16 * GIB);
            is_visited[place] = 1;
            expect(*early == 7 + is_visited[0] - !place);
            *early += !place;
        }
        transmit(0, "visited", 7);
    }
}
