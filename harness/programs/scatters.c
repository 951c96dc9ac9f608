// Writes to one page of many, chosen by the message, between uses of short-lived mappings whose own
// faults must not hide that write. It aborts on finding a page that an earlier run has written.
#include "framed.h"
#include <sys/mman.h>

#define PAGE 4096
#define PAGES 4096

static void sender(void) {
    for (uint32_t type = 0; type < 4; type++)
        request(type, "anything", 8);
}

static void use_mapping(int sharing, int pages) {
    volatile char *mapping = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    for (int page = 0; page < pages; page += 2)
        mapping[page * PAGE] = 1;
    if (pages % 2)
        munmap((void *)mapping, pages * PAGE);
}

int main(void) {
    start_sender("stream", sender);
    char *marks = memset(malloc(PAGES * PAGE), 1, PAGES * PAGE);
    struct message message;
    for (int turn = 0; turn < PAGE && receive(&message); turn++) {
        uint64_t hash = (word_at(&message, 0) + message.type) * 0x9e3779b97f4a7c15;
        use_mapping(message.type % 2 ? MAP_SHARED : MAP_PRIVATE, 1 + message.type % 4);
        if (marks[(hash >> 52) * PAGE + turn]++ != 1)
            abort();
        transmit(0, "", 0);
    }
    return 0;
}
