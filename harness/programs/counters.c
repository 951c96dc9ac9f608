// Counts each message in every kind of state that a reset must put back, and aborts if two counts differ.
// Usage: counters FOLDER, where FOLDER is its own to fill.
#include "framed.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

// After this many messages it exits, which is a rejection and no finding.
#define MOST 3
#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

// How many of the slots a condition on `i` holds for.
#define COUNT(condition)                                                                                               \
    ({                                                                                                                 \
        int count = 0;                                                                                                 \
        for (int i = 0; i < MOST; i++)                                                                                 \
            count += !!(condition);                                                                                    \
        count;                                                                                                         \
    })

static int seen;

static void agree(const char *kind, long count) {
    if (count != seen) {
        fprintf(stderr, "%s: counted %ld after %d messages\n", kind, count, seen);
        abort();
    }
}

static long must(long result) {
    if (result == -1) {
        perror("a call failed");
        abort();
    }
    return result;
}

static char *map(void *at, int pages, int protection, int flags, int fd) {
    return (char *)must((long)mmap(at, pages * PAGE, protection, flags, fd, 0));
}

static int filled(int fd, int size) {
    char ones[MOST * PAGE];
    memset(ones, 1, sizeof ones);
    must(write(must(fd), ones, size));
    return fd;
}

static int create(const char *name, int size) { return filled(open(name, O_RDWR | O_CREAT, 0600), size); }

static long size_of(int fd) {
    struct stat status;
    must(fstat(fd, &status));
    return status.st_size;
}

static int byte_at(int fd, int offset) {
    char byte = -1;
    must(pread(fd, &byte, 1, offset));
    return byte;
}

static void put_byte(int fd, int offset, char byte) { must(pwrite(fd, &byte, 1, offset)); }

static const char *named(const char *prefix, int number) {
    static char names[2][32];
    static int next;
    snprintf(names[next ^= 1], sizeof *names, "%s%d", prefix, number);
    return names[next];
}

// The kernel tells by copying, so these see the real protection whatever has been noted of it.
static int can_read(char *page) { return access(page, F_OK) == 0 || errno != EFAULT; }
static int can_write(char *page) { return syscall(SYS_getcwd, page + PAGE / 2, PAGE / 2) > 0; }

static int *heap, *far_heap;
static __thread int thread_local_count;

static void count_in_memory(int *on_stack) {
    agree("heap", (*heap)++);
    agree("untouched heap", COUNT(far_heap[i * 100000]));
    far_heap[seen * 100000] = 1;
    agree("stack", (*on_stack)++);
    agree("thread-local", thread_local_count++);
}

static sem_t work, done, leave[MOST], never;
static pthread_t leavers[MOST];
static int leaver_ids[MOST], worker_counts[2], last_id;

static void *worker(void *unused) {
    for (volatile int on_stack = 0;; sem_post(&done)) {
        sem_wait(&work);
        worker_counts[0] = on_stack++;
        worker_counts[1] = thread_local_count++;
    }
    return unused;
}

static void *note_id_and_wait(void *semaphore) {
    last_id = gettid();
    sem_post(&done);
    sem_wait(semaphore);
    return NULL;
}

static pthread_t start_thread(sem_t *awaited) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 32 * PAGE);
    if (pthread_create(&thread, &attributes, note_id_and_wait, awaited))
        abort();
    sem_wait(&done);
    return thread;
}

static void count_in_threads(void) {
    static int started_ids[MOST];
    sem_post(&work);
    sem_wait(&done);
    agree("a worker's stack", worker_counts[0]);
    agree("a worker's thread-local", worker_counts[1]);
    agree("threads started", COUNT(started_ids[i] && tgkill(getpid(), started_ids[i], 0) == 0));
    start_thread(&never);
    started_ids[seen] = last_id;
    agree("threads ended", COUNT(tgkill(getpid(), leaver_ids[i], 0) != 0));
    sem_post(&leave[seen]);
    pthread_join(leavers[seen], NULL);
    // A thread wakes its joiner a moment before it is gone.
    while (tgkill(getpid(), leaver_ids[seen], 0) == 0)
        sched_yield();
}

static char *holes, *removed, *protected, *unlocked, *dropped, *renewed, *moved, *replaced, *covered, *first_break;
static int cover;

static void count_in_mappings(void) {
    int at = seen * PAGE;
    agree("mappings made", COUNT(can_read(holes + i * PAGE)));
    map(holes + at, 1, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
    agree("mappings removed", COUNT(!can_read(removed + i * PAGE) || removed[i * PAGE] != 1));
    must(munmap(removed + at, PAGE));
    agree("mappings protected", COUNT(!can_write(protected + i * PAGE)));
    must(mprotect(protected + at, PAGE, PROT_READ));
    agree("read-only memory", COUNT(unlocked[i * PAGE] != 1));
    must(mprotect(unlocked + at, PAGE, RW));
    unlocked[at] = 2;
    agree("pages dropped", COUNT(dropped[i * PAGE] != 1));
    must(madvise(dropped + at, PAGE, MADV_DONTNEED));
    agree("mappings renewed", COUNT(renewed[i * PAGE] != 1));
    map(renewed + at, 1, RW, ANONYMOUS | MAP_FIXED, -1);
    agree("mappings moved", COUNT(!can_read(moved + i * PAGE) || moved[i * PAGE] != 1));
    char *grown = (char *)must((long)mremap(moved + at, PAGE, 3 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, holes + (MOST + 3 * seen) * PAGE));
    agree("the bytes of a moved mapping", seen + grown[0] - 1);
    agree("file mappings replaced", COUNT(replaced[i * PAGE] != 1));
    map(replaced + at, 1, RW, ANONYMOUS | MAP_FIXED, -1);
    agree("mappings covered by a file", COUNT(!can_read(covered + i * PAGE) || covered[i * PAGE + 1] != 1));
    map(covered + at, 1, PROT_READ, MAP_PRIVATE | MAP_FIXED, cover);
    agree("the break", ((char *)sbrk(PAGE) - first_break) / PAGE);
}

static char *anonymous_shared, *memfd_shared, *posix_shared, *file_shared, *cut_shared, *grown_shared, *guarded_shared;
static int memfd, cut_memfd, grown_memfd;

static void count_in_shared_memory(int passed) {
    agree("anonymous shared memory", (*anonymous_shared)++);
    agree("a mapped memfd", (*memfd_shared)++ - 1);
    agree("a mapped memfd, read", byte_at(memfd, 0) - 2);
    agree("a mapped memfd, written", memfd_shared[PAGE] - 1);
    put_byte(memfd, PAGE, seen + 2);
    char *again = map(NULL, 3, RW, MAP_SHARED, memfd);
    agree("a memfd mapped again", again[2 * PAGE]++ - 1);
    must(munmap(again, 3 * PAGE));
    agree("POSIX shared memory", (*posix_shared)++ - 1);
    agree("a mapped file", (*file_shared)++ - 1);
    agree("a mapped memfd, cut", MOST - size_of(cut_memfd) / PAGE);
    agree("the last page of a cut memfd", seen + cut_shared[(MOST - 1 - seen) * PAGE]++ - 1);
    must(ftruncate(cut_memfd, (MOST - 1 - seen) * PAGE));
    agree("a mapped memfd, grown", COUNT(can_read(grown_shared + i * PAGE)));
    must(ftruncate(grown_memfd, (seen + 1) * PAGE));
    must(mprotect(guarded_shared, PAGE, RW));
    agree("read-only shared memory", (*guarded_shared)++);
    must(mprotect(guarded_shared, PAGE, PROT_READ));

    // What the sender passes is new in each message, unless it has passed back something of ours.
    char *theirs = passed < 0 || size_of(passed) < 8 ? MAP_FAILED : mmap(NULL, PAGE, RW, MAP_SHARED, passed, 0);
    if (theirs != MAP_FAILED) {
        // The fuzzer would learn a mark that is compared as it is, and pass memory that has it already.
        static volatile uint64_t mark = 0xf3a1c89d07e6b592, scrambler = 0x9e3779b97f4a7c15;
        agree("memory that the sender passed", seen + (*(uint64_t *)theirs * scrambler == mark * scrambler));
        *(uint64_t *)theirs = mark;
    }
}

static int top, appended, rewritten, truncated, unlinked, read_through, locked, rival;

static int is_locked(int offset) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    must(fcntl(rival, F_OFD_GETLK, &lock));
    return lock.l_type != F_UNLCK;
}

static void count_in_files(void) {
    agree("a file's length", size_of(appended));
    must(write(appended, "x", 1));
    agree("a file's bytes", byte_at(rewritten, 0) - 1);
    put_byte(rewritten, 0, seen + 2);
    agree("a truncated file", MOST - size_of(truncated));
    must(ftruncate(truncated, MOST - 1 - seen));
    agree("an unlinked file", byte_at(unlinked, 0) - 1);
    put_byte(unlinked, 0, seen + 2);
    agree("an offset", lseek(read_through, 1, SEEK_CUR) - 1);
    agree("locks", COUNT(is_locked(i)));
    must(fcntl(locked, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = seen, .l_len = 1}));
    agree("files made", COUNT(faccessat(top, named("made", i), F_OK, 0) == 0));
    close(must(openat(top, named("made", seen), O_CREAT | O_EXCL | O_WRONLY, 0600)));
    agree("files removed", COUNT(faccessat(top, named("doomed", i), F_OK, 0) != 0));
    must(unlinkat(top, named("doomed", seen), 0));
    agree("a renamed file", COUNT(faccessat(top, named("renamed", i), F_OK, 0) != 0 && i <= seen));
    must(renameat(top, named("renamed", seen), top, named("renamed", seen + 1)));
    char folder[PAGE];
    agree("folders and the working folder", COUNT(strstr(getcwd(folder, sizeof folder), named("/level", i))));
    must(mkdir(named("level", seen), 0700));
    must(chdir(named("level", seen)));
    agree("the umask", umask(seen + 1));
}

static int pipe_ends[2], socket_ends[2], counter, timer, first_free;

static int consumed(int fd) {
    int left;
    char byte;
    must(ioctl(fd, FIONREAD, &left));
    must(read(fd, &byte, 1));
    return MOST - left;
}

static void ignore(int signal) { (void)signal; }

static int is_handled(int signal) {
    struct sigaction action;
    must(sigaction(signal, NULL, &action));
    return action.sa_handler == ignore;
}

static void count_in_kernel_objects(void) {
    agree("bytes queued in a pipe", consumed(pipe_ends[0]));
    agree("bytes queued in a socket", consumed(socket_ends[0]));
    eventfd_t count;
    must(eventfd_read(counter, &count));
    agree("an eventfd", count - 1);
    must(eventfd_write(counter, count + 1));
    struct itimerspec old, new = {.it_interval.tv_sec = seen + 1, .it_value.tv_sec = 1 << 30};
    must(timerfd_settime(timer, 0, &new, &old));
    agree("a timerfd", old.it_interval.tv_sec);
    agree("the alarm", (alarm((seen + 1) << 28) + (1 << 27)) >> 28);
    agree("descriptors", must(fcntl(counter, F_DUPFD, first_free)) - first_free);

    sigset_t mask, pending;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    sigpending(&pending);
    agree("signal handlers", COUNT(is_handled(SIGRTMIN + i)));
    agree("the signal mask", COUNT(sigismember(&mask, SIGRTMIN + i)));
    agree("pending signals", COUNT(sigismember(&pending, SIGRTMIN + i)));
    signal(SIGRTMIN + seen, ignore);
    sigaddset(&mask, SIGRTMIN + seen);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    raise(SIGRTMIN + seen);
}

// What a child does to its own memory must not show in ours.
static void fork_a_spoiler(void) {
    pid_t child = must(fork());
    if (child == 0) {
        *heap = far_heap[MOST * 100000 - 1] = far_heap[(MOST - 1) * 100000] = 77;
        munmap(dropped, MOST * PAGE);
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static char *ones(int protection) {
    char *pages = memset(map(NULL, MOST, RW, ANONYMOUS, -1), 1, MOST * PAGE);
    must(mprotect(pages, MOST * PAGE, protection));
    return pages;
}

static void set_up(const char *folder) {
    must(chdir(folder));
    top = must(open(".", O_DIRECTORY));
    heap = calloc(1, sizeof *heap);
    far_heap = calloc(MOST * 100000, sizeof *far_heap);
    pthread_create(&(pthread_t){0}, NULL, worker, NULL);
    for (int i = 0; i < MOST; i++) {
        leavers[i] = start_thread(&leave[i]);
        leaver_ids[i] = last_id;
        close(create(named("doomed", i), 0));
    }
    removed = ones(RW), protected = ones(RW), unlocked = ones(PROT_READ);
    dropped = ones(RW), renewed = ones(RW), moved = ones(RW), covered = ones(RW);
    cover = create("cover", 1);
    replaced = map(NULL, MOST, RW, MAP_PRIVATE, create("source", MOST * PAGE));
    // Far from where the kernel puts mappings of its own accord.
    holes = (char *)0x200000000000;

    anonymous_shared = map(NULL, 1, RW, MAP_SHARED | MAP_ANONYMOUS, -1);
    memfd_shared = map(NULL, 2, RW, MAP_SHARED, memfd = filled(memfd_create("counted", 0), 3 * PAGE));
    cut_shared = map(NULL, MOST, RW, MAP_SHARED, cut_memfd = filled(memfd_create("cut", 0), MOST * PAGE));
    grown_shared = map(NULL, MOST, RW, MAP_SHARED, grown_memfd = must(memfd_create("grown", 0)));
    guarded_shared = map(NULL, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1);
    posix_shared = map(NULL, 1, RW, MAP_SHARED, filled(shm_open("/ipcsnap-counters", O_RDWR | O_CREAT, 0600), PAGE));
    file_shared = map(NULL, 1, RW, MAP_SHARED, create("mapped", PAGE));

    appended = create("appended", 0), rewritten = create("rewritten", 1), truncated = create("truncated", MOST);
    unlinked = create("unlinked", 1), read_through = create("read", 0), locked = create("locked", 0);
    rival = create("locked", 0);
    must(unlink("unlinked"));
    close(create("renamed0", 0));
    umask(0);

    must(pipe(pipe_ends));
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends));
    filled(pipe_ends[1], MOST), filled(socket_ends[1], MOST);
    counter = must(eventfd(1, 0));
    timer = must(timerfd_create(CLOCK_MONOTONIC, 0));
    first_free = 500;
    first_break = sbrk(0);
}

static void sender(void) {
    for (char type = 0; type < 2; type++) {
        union {
            struct cmsghdr header;
            char room[CMSG_SPACE(sizeof(int))];
        } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
        int passed = filled(memfd_create("passed", 0), 64);
        memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
        struct iovec piece = {&type, 1};
        must(sendmsg(output, &(struct msghdr){NULL, 0, &piece, 1, &control, sizeof control}, 0));
        must(read(input, &(char){0}, 1));
    }
}

int main(int argc, char **argv) {
    start_sender("seqpacket", sender);
    set_up(argv[argc - 1]);
    for (int on_stack = 0; seen < MOST; seen++) {
        char type = 0;
        struct {
            struct cmsghdr header;
            int fd;
        } control = {.fd = -1};
        struct iovec piece = {&type, 1};
        if (recvmsg(input, &(struct msghdr){NULL, 0, &piece, 1, &control, CMSG_LEN(sizeof(int))}, 0) <= 0)
            break;
        if (type % 16 == 1)
            fork_a_spoiler();
        count_in_memory(&on_stack);
        count_in_threads();
        count_in_mappings();
        count_in_shared_memory(control.fd);
        count_in_files();
        count_in_kernel_objects();
        send(output, &seen, 1, MSG_NOSIGNAL);
    }
    return 0;
}
