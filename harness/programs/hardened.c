// A pair that locks itself down as privilege-separated daemons do, and checks that it worked.
// With the argument "filter" it installs a seccomp filter in place of the strict mode.
#include "talk.h"
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define UNPRIVILEGED 4242

static void sender(void) {
    if (!setrlimit(RLIMIT_NOFILE, &(struct rlimit){0}))
        say_hello();
}

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

static int install_filter(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(read), ALLOW(write), ALLOW(geteuid), ALLOW(getgid),
        ALLOW(exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
}

int main(int argc, char **argv) {
    int filters = argc > 1 && !strcmp(argv[1], "filter");
    start_sender("stream", sender);
    closefrom(input + 1);
    if (getuid() == 0 && chroot("/dev"))
        return perror("chroot"), 1;
    if (setgroups(0, NULL) || setgid(UNPRIVILEGED) || setuid(UNPRIVILEGED))
        return perror("setuid"), 1;
    if (setuid(0) == 0)
        return fputs("root came back\n", stderr), 1;
    if (prctl(PR_SET_DUMPABLE, 0) || (filters ? install_filter() : prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)))
        return perror("prctl"), 1;
    for (struct message message; receive(&message);)
        answer("user %d, group %d", geteuid(), getgid());
}
