// Usage: shared shrink|change|between|handed-out. It draws rows from memory that it shares with the sender.
#include "broker.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { ATTACH = 1, DRAW };

#define SIZE 4096

static volatile uint32_t *memory, checked_row, sink;

// The first word says which of the others to draw.
static int is_sound(void) { return (checked_row = memory[0]) < SIZE / sizeof *memory; }

HANDLER static void on_draw(void) {
    if (!memory)
        return answer("refused");
    sink = memory[is("change") && !is_fixed ? memory[0] : checked_row];
    answer("drawn");
}

HANDLER static void on_attach(int fd) {
    struct stat file;
    int must_be_sealed = is_fixed || is("change");
    if (memory)
        munmap((void *)memory, SIZE), memory = NULL;
    int is_sealed = fcntl(fd, F_GET_SEALS) > 0 && fcntl(fd, F_GET_SEALS) & F_SEAL_SHRINK;
    if ((must_be_sealed && !is_sealed) || fstat(fd, &file) || file.st_size < SIZE)
        return answer("refused");
    void *mapped = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
    memory = mapped == MAP_FAILED ? NULL : mapped;
    if (memory && (!is_sound() || is("between")))
        munmap(mapped, SIZE), memory = NULL;
    answer("done");
}

static int make_memory(int is_sealed) {
    int fd = memfd_create("rows", MFD_ALLOW_SEALING);
    if (ftruncate(fd, SIZE) || write(fd, "\7", 1) != 1 || (is_sealed && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK)))
        _exit(1);
    return fd;
}

HANDLER static void hand_out(void) {
    int fd = make_memory(is_fixed);
    if (memory)
        munmap((void *)memory, SIZE);
    memory = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
    transmit_descriptor(ATTACH, fd);
    close(fd);
}

static void sender(void) {
    struct message reply;
    is("handed-out") ? transmit(ATTACH, "", 0) : transmit_descriptor(ATTACH, make_memory(is_fixed || is("change")));
    receive(&reply);
    request_text(DRAW, "once");
    request_text(DRAW, "and again");
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "shrink";
    start_sender("seqpacket", sender);
    struct message message;
    for (int fds[MOST_DESCRIPTORS], count; (count = receive_descriptors(&message, fds)) >= 0;) {
        if (message.type == ATTACH && is("handed-out"))
            hand_out();
        else if (message.type == ATTACH && count > 0)
            on_attach(fds[0]);
        else if (message.type == DRAW)
            on_draw();
        while (count > 0)
            close(fds[--count]);
    }
}
