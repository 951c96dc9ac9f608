// A parent that runs the case that each message names, and replies with a transcript of what it saw.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PAGE 4096L
#define BAD_ADDRESS ((void *)8)
#define CLOSED 900
#define SECONDS(count) (&(struct timespec){count, 0})
#define NUMBER(value) (&(int){value})

static int channel;
char buffer[1 << 20];
// The number that follows the case's name in the message.
static unsigned long argument;

__attribute__((format(printf, 2, 3))) static inline void note_at(int line, const char *format, ...) {
    char text[2048];
    int saved = errno, length = sprintf(text, "%d ", line);
    va_list values;
    va_start(values, format);
    vsnprintf(text + length, sizeof text - length - 1, format, values);
    va_end(values);
    strcat(text, "\n");
    while (write(channel, text, strlen(text)) < 0 && errno == EINTR)
        continue;
    errno = saved;
}

static inline const char *error_name(int error) {
    return error == 0 ? "no error" : strerrorname_np(error) ?: "unknown";
}

static inline long note_result(int line, const char *text, long result, int is_repeatable) {
    if (result == -1)
        note_at(line, "%s fails with %s", text, error_name(errno));
    else if (is_repeatable)
        note_at(line, "%s = %ld", text, result);
    else
        note_at(line, "%s succeeds", text);
    return result;
}

static inline void note_bytes(int line, const void *bytes, long count) {
    char text[1024] = "", *end = text;
    uint32_t hash = 0;
    for (long index = 0; index < count; index++) {
        unsigned char byte = ((const char *)bytes)[index];
        hash = hash * 31 + byte;
        if (index < 200)
            end += sprintf(end, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    if (count > 0)
        note_at(line, "  \"%s\" #%x", text, hash);
}

#define PADDED(number, a, b, c, d, e, f, ...) \
    syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
// The system call itself, whatever the C library would make of its name.
#define RAW(name, ...) PADDED(SYS_##name, __VA_ARGS__ __VA_OPT__(, ) 0, 0, 0, 0, 0, 0)
// Makes it, and notes its result.
#define CALL(name, ...) note_result(__LINE__, #name "(" #__VA_ARGS__ ")", RAW(name, __VA_ARGS__), 1)
// For a result that may differ between two launches: notes only whether it failed, and how.
#define TRY(name, ...) note_result(__LINE__, #name "(" #__VA_ARGS__ ")", RAW(name, __VA_ARGS__), 0)
// For a call that does not return.
#define LAST(name, ...) (NOTE("%s", #name "(" #__VA_ARGS__ ")"), RAW(name, __VA_ARGS__))
#define SHOW(value) note_result(__LINE__, "  " #value, (long)(value), 1)
#define NOTE(...) note_at(__LINE__, __VA_ARGS__)
#define BYTES(bytes, count) note_bytes(__LINE__, bytes, count)
#define READ(fd, count) BYTES(buffer, CALL(read, fd, buffer, count))
#define WRITE(fd, text) CALL(write, fd, text, sizeof text - 1)
#define EVENTS(fd) NOTE("  events of %s: %#x", #fd, events_of(fd))
#define UNREAD(fd) ({ int unread = -9; CALL(ioctl, fd, FIONREAD, &unread), SHOW(unread); })

static inline int events_of(int fd) {
    struct pollfd request = {fd, POLLIN | POLLPRI | POLLOUT | POLLRDHUP | POLLRDNORM | POLLWRNORM | POLLWRBAND};
    poll(&request, 1, 0);
    return request.revents;
}

// Returns once every other thread is blocked: a replay skips time only then.
static inline void settle(void) {
    nanosleep(SECONDS(5), NULL);
}

static inline pthread_t start(void *(*work)(void *), long value) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, (void *)value))
        abort();
    return thread;
}

static inline long finish(pthread_t thread) {
    void *result;
    pthread_join(thread, &result);
    return (long)result;
}

// A thread's result: what a call returned, or its error counted down from -1000.
static inline void *outcome(long result) {
    return (void *)(result == -1 ? -(long)errno - 1000 : result);
}

// Runs the statements that follow in a child process, and notes how it ended.
#define IN_CHILD for (pid_t child = fork(); child == 0 || (note_end(__LINE__, child), 0); _exit(0))

static inline void note_end(int line, pid_t child) {
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    note_at(line, "  the child's status is %#x", status);
}

static inline int make_file(const char *path, const char *content) {
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    if (pwrite(fd, content, strlen(content), 0) < 0)
        abort();
    return fd;
}

// Returns the highest descriptor. A launch ignores a limit that is lower.
static inline int fill_table(void) {
    int fd;
    while ((fd = dup(0)) < 20)
        continue;
    return fd;
}

static inline void handle(int signal, void (*handler)(int), int flags) {
    sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static unsigned case_count;

#define CASE(title)                                                          \
    static void case_##title(void);                                          \
    __attribute__((constructor(1000 + __LINE__))) static void add_##title(void) { \
        cases[case_count].name = #title;                                     \
        cases[case_count++].run = case_##title;                              \
    }                                                                        \
    static void case_##title(void)

// A program may define it, to make state before the snapshot.
__attribute__((weak)) void prepare(void);

// Each case has a folder of its own, and what it leaves open is closed.
static void run_case(unsigned index, int home, int first_spare) {
    char folder[128];
    snprintf(folder, sizeof folder, "%s-%lu", cases[index].name, argument);
    if (fchdir(home) || mkdir(folder, 0755) || chdir(folder))
        abort();
    cases[index].run();
    syscall(SYS_close_range, first_spare, ~0U, 0);
    note_at(0, "end of %s", cases[index].name);
}

// With an empty folder as its argument it serves messages. With none it lists its cases.
int main(int count, char **words) {
    int pair[2];
    if (count < 2) {
        for (unsigned index = 0; index < case_count; index++)
            puts(cases[index].name);
        return 0;
    }
    if (chdir(words[1]) || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair))
        return 1;
    if (fork() == 0)
        _exit(close(pair[0]) || write(pair[1], "nothing", 7) < 0);
    close(pair[1]);
    channel = pair[0];
    umask(022);
    int home = open(".", O_PATH);
    if (prepare)
        prepare();
    int first_spare = 100;
    while (fcntl(first_spare - 1, F_GETFD) < 0)
        first_spare--;
    for (char message[128] = "", name[128]; read(channel, message, sizeof message - 1) > 0; memset(message, 0, 128)) {
        argument = 0;
        sscanf(message, "%s %lu", name, &argument);
        for (unsigned index = 0; index < case_count; index++)
            if (!strcmp(name, cases[index].name))
                run_case(index, home, first_spare);
    }
}
