// Pipes, eventfd, and the calls that copy between descriptors.
#include "cases.h"

static int ends[2];
static volatile int signals;

static void count_signal(int signal) {
    signals++;
}

CASE(bytes_in_order) {
    CALL(pipe2, ends, O_NONBLOCK | O_CLOEXEC), SHOW(ends[0]), SHOW(ends[1]), CALL(fcntl, ends[1], F_GETFL);
    CALL(pipe2, ends, O_APPEND), CALL(pipe, BAD_ADDRESS), CALL(dup, 0);
    READ(ends[0], 4), READ(ends[0], 0), EVENTS(ends[0]), EVENTS(ends[1]);
    WRITE(ends[1], "abc"), WRITE(ends[1], ""), WRITE(ends[1], "defg"), UNREAD(ends[0]), UNREAD(ends[1]);
    EVENTS(ends[0]);
    CALL(read, ends[0], BAD_ADDRESS, 2), READ(ends[0], 5), CALL(write, ends[1], BAD_ADDRESS, 2);
    close(ends[1]);
    EVENTS(ends[0]), READ(ends[0], 99), EVENTS(ends[0]), READ(ends[0], 99);
}

CASE(no_reader) {
    handle(SIGPIPE, count_signal, 0);
    CALL(pipe, ends), close(ends[0]);
    EVENTS(ends[1]), WRITE(ends[1], ""), SHOW(signals), WRITE(ends[1], "a"), SHOW(signals);
    signal(SIGPIPE, SIG_DFL);
    IN_CHILD WRITE(ends[1], "a");
}

CASE(full) {
    CALL(pipe2, ends, O_NONBLOCK), CALL(fcntl, ends[0], F_GETPIPE_SZ);
    CALL(write, ends[1], buffer, 100000), EVENTS(ends[1]), WRITE(ends[1], "a");
    CALL(fcntl, ends[0], F_SETPIPE_SZ, PAGE), CALL(read, ends[0], buffer, PAGE), EVENTS(ends[1]);
    CALL(write, ends[1], buffer, 2 * PAGE), CALL(fcntl, ends[0], F_SETPIPE_SZ, 100000), EVENTS(ends[1]);
    CALL(read, ends[0], buffer, sizeof buffer), CALL(fcntl, ends[1], F_SETPIPE_SZ, 1);
}

static void *write_much(void *count) {
    static char much[300000];
    for (int index = 0; index < sizeof much; index++)
        much[index] = index / 7;
    return outcome(write(ends[1], much, (long)count));
}

static void *read_some(void *fd) {
    return outcome(read((long)fd, buffer, 8));
}

CASE(a_long_write_waits_for_the_reader) {
    CALL(pipe, ends);
    pthread_t writer = start(write_much, 300000);
    for (long done = 0; done < 300000;)
        done += read(ends[0], buffer + done, 50000);
    SHOW(finish(writer)), BYTES(buffer, 300000);
}

CASE(a_long_write_is_cut_short) {
    handle(SIGUSR1, count_signal, SA_RESTART), signal(SIGPIPE, SIG_IGN);
    CALL(pipe, ends);
    pthread_t writer = start(write_much, 100000);
    settle(), pthread_kill(writer, SIGUSR1), SHOW(finish(writer));
    CALL(read, ends[0], buffer, 2 * PAGE);
    writer = start(write_much, 100000);
    settle(), close(ends[0]), SHOW(finish(writer));
}

CASE(a_reader_wakes_at_the_end) {
    CALL(pipe, ends);
    pthread_t reader = start(read_some, ends[0]);
    settle(), close(ends[1]), SHOW(finish(reader));
}

CASE(counters) {
    uint64_t value;
    int fd = CALL(eventfd2, 3, EFD_NONBLOCK), semaphore = CALL(eventfd2, 2, EFD_NONBLOCK | EFD_SEMAPHORE);
    CALL(eventfd2, 0, 4), EVENTS(fd), CALL(write, fd, &(uint64_t){4}, 8), READ(fd, 7), READ(fd, 16), READ(fd, 8);
    EVENTS(fd);
    CALL(write, fd, &value, 7), CALL(write, fd, &(uint64_t){-1}, 8), CALL(write, fd, BAD_ADDRESS, 8);
    CALL(write, fd, &(uint64_t){-2}, 8), EVENTS(fd), CALL(write, fd, &(uint64_t){1}, 8);
    CALL(write, fd, &(uint64_t){0}, 8);
    READ(semaphore, 8), READ(semaphore, 8), READ(semaphore, 8);
    pthread_t reader = start(read_some, fd = CALL(eventfd, 0));
    settle(), eventfd_write(fd, 9), SHOW(finish(reader)), BYTES(buffer, 8);
}

CASE(sending_a_file) {
    int file = make_file("file", "0123456789"), copy = make_file("copy", ""), pair[2];
    off_t offset = 7;
    CALL(pipe2, ends, O_NONBLOCK), CALL(socketpair, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair);
    CALL(sendfile, ends[1], file, NULL, 4), CALL(sendfile, ends[1], file, &offset, 99), SHOW(offset), READ(ends[0], 99);
    CALL(sendfile, pair[0], file, NULL, 2), READ(pair[1], 99), CALL(sendfile, copy, file, NULL, 99);
    CALL(sendfile, copy, file, NULL, 99), CALL(lseek, copy, 0, SEEK_CUR), BYTES(buffer, pread(copy, buffer, 99, 0));
    CALL(sendfile, copy, ends[0], NULL, 1), CALL(sendfile, copy, ends[0], &offset, 1);
    CALL(sendfile, ends[0], file, NULL, 1);
    CALL(sendfile, copy, ends[1], NULL, 1), CALL(sendfile, copy, file, BAD_ADDRESS, 1);
    CALL(sendfile, copy, file, &(off_t){-1}, 1);
    CALL(sendfile, open("copy", O_WRONLY | O_APPEND), file, &(off_t){0}, 1);
    CALL(sendfile, copy, open(".", O_RDONLY), NULL, 1);
    CALL(sendfile, CLOSED, file, NULL, 1), CALL(sendfile, open("/dev/null", O_WRONLY), file, &(off_t){0}, 99);
    CALL(ftruncate, file, 1 << 20), offset = 0;
    CALL(sendfile, ends[1], file, &offset, 1 << 20), CALL(sendfile, ends[1], file, &offset, 1 << 20), SHOW(offset);
    CALL(sendfile, copy, file, &offset, 1 << 20), close(pair[1]), CALL(sendfile, pair[0], file, NULL, 1);
}

static void *send_much(void *file) {
    return outcome(RAW(sendfile, ends[1], file, NULL, 1 << 20));
}

CASE(sending_a_file_waits_for_room) {
    int file = make_file("file", "start");
    CALL(pwrite64, file, "end", 3, 900000), CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, ends);
    pthread_t sender = start(send_much, file);
    BYTES(buffer, CALL(recvfrom, ends[0], buffer, 900003, MSG_WAITALL, NULL, NULL));
    SHOW(finish(sender)), CALL(lseek, file, 0, SEEK_CUR);
}

CASE(copying_a_range) {
    int file = make_file("file", "0123456789"), copy = make_file("copy", "");
    off_t from = 6, to = 5;
    CALL(pipe, ends), CALL(copy_file_range, file, NULL, copy, NULL, 3, 0);
    CALL(copy_file_range, file, &from, copy, &to, 99, 0);
    SHOW(from), SHOW(to), CALL(lseek, file, 0, SEEK_CUR), CALL(lseek, copy, 0, SEEK_CUR);
    BYTES(buffer, pread(copy, buffer, 99, 0));
    CALL(copy_file_range, file, &from, copy, NULL, 9, 0), CALL(copy_file_range, file, NULL, copy, NULL, 1, 1);
    CALL(copy_file_range, file, NULL, ends[1], NULL, 1, 0);
    CALL(copy_file_range, open(".", O_RDONLY), NULL, copy, NULL, 1, 0);
    CALL(copy_file_range, file, NULL, open("copy", O_RDONLY), NULL, 1, 0);
    CALL(copy_file_range, file, BAD_ADDRESS, copy, NULL, 1, 0);
    CALL(copy_file_range, file, NULL, open("copy", O_WRONLY | O_APPEND), NULL, 1, 0);
    CALL(copy_file_range, file, &(off_t){0}, file, &(off_t){2}, 4, 0);
    CALL(copy_file_range, file, &(off_t){0}, file, &(off_t){10}, 99, 0);
    CALL(copy_file_range, file, NULL, memfd_create("elsewhere", 0), NULL, 1, 0);
    BYTES(buffer, pread(file, buffer, 99, 0));
}
