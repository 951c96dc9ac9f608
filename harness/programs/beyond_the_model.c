// Each mode does one thing that is not modelled, and that the user must be told of.
// Usage: beyond_the_model call|terminal|third-process|third-process-by-epoll|waiting-child|ring|passed-ring|silent-ring
#include "framed.h"
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/klog.h>
#include <sys/mman.h>
#include <sys/wait.h>

static const char *mode;
static volatile char *ring;

static int is(const char *name) { return !strcmp(mode, name); }

static void pass_a_ring(void) {
    int memory = memfd_create("ring", 0);
    struct {
        struct cmsghdr header;
        int fd;
    } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}, memory};
    struct iovec piece = {&(struct message){0}, HEADER_SIZE};
    if (ftruncate(memory, 4096) || sendmsg(output, &(struct msghdr){NULL, 0, &piece, 1, &control, sizeof control}, 0) < 0)
        _exit(1);
}

static void sender(void) {
    if (is("silent-ring"))
        for (*ring = 1;;)
            pause();
    if (is("passed-ring"))
        pass_a_ring();
    for (int turn = 0; turn < 3; turn++)
        request(1, "", 0);
}

int main(int argc, char **argv) {
    mode = argv[argc - 1];
    int helper[2], terminal = is("terminal") ? posix_openpt(O_RDWR | O_NONBLOCK) : -1;
    char byte = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, helper))
        return 1;
    if (is("ring") || is("silent-ring"))
        ring = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    start_sender("stream", sender);
    int has_helper = is("third-process") || is("third-process-by-epoll"), events = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    if (has_helper && fork() == 0) {
        while (read(helper[1], &byte, 1) == 1 && write(helper[1], &byte, 1) == 1)
            continue;
        return 0;
    }
    if (has_helper)
        close(helper[1]);
    if (is("third-process-by-epoll"))
        epoll_ctl(events, EPOLL_CTL_ADD, helper[0], &event);
    for (struct message message; receive(&message); transmit(1, "", 0)) {
        if (is("call"))
            klogctl(10, NULL, 0);
        if (is("terminal") && read(terminal, &byte, 1) == 1)
            return 1;
        if (has_helper && write(helper[0], &byte, 1) != 1)
            return 1;
        if (is("third-process-by-epoll"))
            epoll_wait(events, &event, 1, -1);
        if (has_helper && read(helper[0], &byte, 1) != 1)
            return 1;
        if (is("waiting-child") && fork() == 0)
            _exit(read(helper[1], &byte, 1) != 1);
    }
    return 0;
}
