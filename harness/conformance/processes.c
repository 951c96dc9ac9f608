// Child processes: making them, what they inherit, and waiting for them.
#include "files.h"
#include <linux/sched.h>
#include <spawn.h>

static int global = 1;

static void describe(const siginfo_t *info, pid_t child) {
    NOTE("  signal %d, code %d, status %d, from the child %d", info->si_signo, info->si_code, info->si_status,
            info->si_pid == child);
}

static pid_t ending_with(int status) {
    pid_t child = fork();
    if (child == 0)
        _exit(status);
    return child;
}

// A child that waits for its parent, and so lasts until it is killed.
static pid_t lasting(void) {
    pid_t child = fork();
    while (child == 0)
        pause();
    return child;
}

CASE(a_child_has_its_own_memory) {
    int *shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        *block = calloc(1, 1 << 20);
    int file = make_file("file", "0123456789"), parent = getpid();
    global = 2;
    IN_CHILD {
        SHOW(global), SHOW(TRY(getppid) == parent), SHOW(getpid() == gettid());
        global = *shared = *block = 3, READ(file, 2), close(file), free(block), umask(0), RAW(chdir, "/");
        IN_CHILD SHOW(global), global = 4, *shared += 10, LAST(exit_group, 0x107);
        SHOW(global), settle(), LAST(exit, 5);
    }
    SHOW(global), SHOW(*shared), SHOW(*block), READ(file, 2), CALL(umask, 022), CALL(access, "file", F_OK);
}

static void *sleep_long(void *unused) {
    return outcome(sleep(600));
}

static void *answer(void *unused) {
    return (void *)42;
}

CASE(a_child_has_no_threads_timers_or_signals) {
    uint64_t usr1 = 1 << (SIGUSR1 - 1), set;
    pthread_t thread = start(sleep_long, 0);
    RAW(rt_sigprocmask, SIG_BLOCK, &usr1, NULL, 8), raise(SIGUSR1), alarm(9999);
    IN_CHILD CALL(alarm, 0), RAW(rt_sigpending, &set, 8), SHOW(set), RAW(rt_sigprocmask, 0, NULL, &set, 8), SHOW(set),
        SHOW(finish(start(answer, 0)));
    alarm(0), CALL(rt_sigtimedwait, &usr1, NULL, NULL, 8), RAW(rt_sigprocmask, SIG_UNBLOCK, &usr1, NULL, 8);
    SHOW(finish(thread));
}

#define MAKE(name, ...)                                                 \
    ({                                                                  \
        pid_t child = RAW(name, __VA_ARGS__);                         \
        if (child == 0)                                                 \
            _exit(6);                                                   \
        if (note_result(__LINE__, #name "(" #__VA_ARGS__ ")", child, 0) > 0) \
            note_end(__LINE__, child);                                  \
        child;                                                          \
    })

CASE(ways_of_forking) {
    int stored = 0, pidfd = -1;
    struct clone_args request = {.flags = CLONE_PIDFD, .pidfd = (long)&pidfd, .exit_signal = SIGCHLD};
    MAKE(fork), SHOW(MAKE(clone, SIGCHLD | CLONE_PARENT_SETTID, NULL, &stored) == stored), MAKE(clone, CLONE_THREAD);
    MAKE(clone, CLONE_SIGHAND);
    MAKE(clone3, &request, sizeof request), SHOW(pidfd), MAKE(clone3, &request, 8);
    MAKE(clone3, BAD_ADDRESS, sizeof request);
    pid_t child = vfork();
    if (child == 0)
        global = 77, _exit(2);
    NOTE("vfork() shares memory: %d", global), note_end(__LINE__, child);
}

CASE(waiting) {
    struct rusage usage;
    siginfo_t info;
    int status = -1;
    pid_t first = ending_with(1), second = ending_with(2);
    settle(), SHOW(TRY(wait4, second, &status, 0, &usage) == second), SHOW(status), CALL(wait4, second, NULL, 0, NULL);
    CALL(kill, second, 0);
    CALL(kill, first, 0), CALL(waitid, P_PID, first, &info, WEXITED | WNOWAIT, NULL), describe(&info, first);
    CALL(waitid, P_ALL, 0, &info, 0, NULL), CALL(waitid, 9, 0, &info, WEXITED, NULL);
    CALL(wait4, -1, NULL, 0x100, NULL);
    SHOW(TRY(wait4, -1, &status, WNOHANG, NULL) == first), SHOW(status), CALL(wait4, -1, NULL, WNOHANG, NULL);
    CALL(wait4, getpid(), NULL, 0, NULL);
    CALL(waitid, P_ALL, 0, &info, WEXITED | WNOHANG, NULL), describe(&info, 0), CALL(pidfd_open, first, 0);
    CALL(pidfd_open, 0, 0);
}

CASE(killing) {
    siginfo_t info;
    pid_t child = lasting();
    int pidfd = CALL(pidfd_open, child, 0);
    CALL(fcntl, pidfd, F_GETFD), EVENTS(pidfd), CALL(wait4, child, NULL, WNOHANG, NULL);
    CALL(pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
    CALL(poll, (&(struct pollfd){pidfd, POLLIN}), 1, -1), CALL(waitid, P_PIDFD, pidfd, &info, WEXITED, NULL);
    describe(&info, child);
    CALL(pidfd_send_signal, pidfd, 0, NULL, 0), child = lasting(), kill(child, SIGTERM), note_end(__LINE__, child);
    child = lasting(), kill(child, SIGINT), note_end(__LINE__, child);
    IN_CHILD raise(SIGKILL);
}

static siginfo_t told;

static void remember(int signal, siginfo_t *info, void *context) {
    told = *info;
}

CASE(being_told) {
    sigaction(SIGCHLD, &(struct sigaction){.sa_sigaction = remember, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
    pid_t child = ending_with(9);
    note_end(__LINE__, child), describe(&told, child), signal(SIGCHLD, SIG_IGN);
    CALL(wait4, ending_with(1), NULL, 0, NULL), signal(SIGCHLD, SIG_DFL);
}

CASE(a_pipe_from_a_child) {
    int ends[2];
    CALL(pipe, ends);
    IN_CHILD dup2(ends[1], 1), printf("through stdio"), exit(0);
    close(ends[1]), READ(ends[0], 99), READ(ends[0], 99);
}

// Neither kind of replay starts a program: the process ends there, as `true` would.
CASE(programs) {
    char *words[] = {"true", NULL};
    pid_t child;
    IN_CHILD LAST(execve, "/bin/true", words, environ), _exit(1);
    IN_CHILD LAST(execveat, AT_FDCWD, "/bin/true", words, environ, 0), _exit(1);
    SHOW(posix_spawn(&child, "/bin/true", NULL, NULL, words, environ)), note_end(__LINE__, child), SHOW(system("true"));
    FILE *output = popen("true", "r");
    SHOW(fgetc(output) == EOF), SHOW(pclose(output));
}
