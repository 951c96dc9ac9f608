// A receiver that makes mappings, changes them and unmaps them again within one message. Through
// them it counts messages in a file that outlasts them, and it aborts if a count is off.
#include "framed.h"
#include <sys/mman.h>

#define PAGE 4096

static void expect(int is_so) {
    if (!is_so)
        abort();
}

int main(void) {
    int file = memfd_create("counts", 0), count = 0;
    expect(ftruncate(file, 2 * PAGE) == 0);
    start_sender("stream", send_sizes);
    for (struct message message; receive(&message); count++) {
        char *stack = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        expect(mprotect(stack, PAGE, PROT_NONE) == 0 && munmap(stack, 2 * PAGE) == 0);

        int *opened = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0);
        expect(mprotect(opened, PAGE, PROT_READ | PROT_WRITE) == 0 && opened[0]++ == count && munmap(opened, PAGE) == 0);

        int *grown = mremap(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), PAGE, 2 * PAGE, MREMAP_MAYMOVE);
        expect(grown[PAGE / sizeof *grown]++ == count && munmap(grown, 2 * PAGE) == 0);
        transmit(0, "counted", 7);
    }
}
