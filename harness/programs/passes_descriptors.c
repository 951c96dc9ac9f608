// The sender passes one descriptor of each kind, and the receiver says what it got.
#include "talk.h"
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static void pass(int fd) {
    struct message message = {0};
    union control control = {{.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct iovec piece = {&message, HEADER_SIZE};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    sendmsg(output, &(struct msghdr){NULL, 0, &piece, 1, &control, sizeof control}, 0);
}

// -1 if the next message has none, and -2 at the end.
static int take(void) {
    struct message message;
    union control control = {0};
    struct iovec piece = {&message, sizeof message};
    if (recvmsg(input, &(struct msghdr){NULL, 0, &piece, 1, &control, sizeof control}, 0) <= 0)
        return -2;
    int fd = -1;
    if (control.header.cmsg_len)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static void offer(int fd) {
    pass(fd);
    take();
}

static void sender(void) {
    int memfd = memfd_create("passed", MFD_ALLOW_SEALING), file = fileno(tmpfile()), ends[2], pair[2];
    if (write(memfd, "in memory", 9) < 0 || ftruncate(memfd, 8192) || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) ||
        write(file, "on disk", 7) < 0 || pipe(ends) || write(ends[1], "piped", 5) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || write(pair[1], "queued", 6) < 0)
        return;
    int descriptors[] = {memfd, file, ends[0], ends[1], pair[0], eventfd(0, 0)};
    for (int i = 0; i < 6; i++)
        offer(descriptors[i]);
    // A message with none is answered with one of the receiver's, which goes back to it.
    transmit(0, "", 0);
    offer(take());
}

static void describe(int fd) {
    struct stat status;
    char content[16] = "";
    int seals = fcntl(fd, F_GET_SEALS);
    fstat(fd, &status);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    ssize_t length = S_ISREG(status.st_mode) ? pread(fd, content, 15, 0) : read(fd, content, 15);
    mode_t mode = status.st_mode;
    const char *kind = S_ISREG(mode) ? "file" : S_ISFIFO(mode) ? "pipe" : S_ISSOCK(mode) ? "socket" : "other";
    answer("%s %ld%s: %s", kind, status.st_size, seals > 0 && seals & F_SEAL_SHRINK ? " sealed" : "",
           length < 0 ? strerrorname_np(errno) : content);
}

int main(void) {
    start_sender("seqpacket", sender);
    int own = memfd_create("own", 0);
    if (write(own, "returned", 8) < 0)
        return 1;
    for (int fd; (fd = take()) != -2;)
        fd < 0 ? pass(own) : describe(fd);
}
