// Runs a command with the calls denied that Docker's default seccomp profile denies.
// Usage: like_docker [--no-landlock] COMMAND...
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAMESPACES (CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)
#define DOCKER_CAPABILITIES 0xa80425fbULL

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define DENY(call, error) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), FAIL(error)
// A query of the personality has every bit set, and is allowed.
#define DENY_FLAGS(call, flags)                                                                    \
    BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 5), LOAD(args[0]), BPF_JUMP(BPF_JMP | BPF_JEQ, ~0u, 2, 0), \
        BPF_JUMP(BPF_JMP | BPF_JSET, flags, 0, 1), FAIL(EPERM), LOAD(nr)

int main(int argc, char **argv) {
    int no_landlock = argc > 1 && !strcmp(argv[1], "--no-landlock");
    struct sock_filter rules[] = {
        LOAD(nr),
        DENY(SYS_userfaultfd, EPERM),
        DENY(SYS_unshare, EPERM),
        DENY(SYS_setns, EPERM),
        DENY(SYS_mount, EPERM),
        DENY(SYS_pivot_root, EPERM),
        DENY(SYS_pidfd_getfd, EPERM),
        DENY(SYS_kcmp, EPERM),
        DENY(SYS_clone3, ENOSYS),
        DENY(no_landlock ? SYS_landlock_create_ruleset : SYS_kcmp, ENOSYS),
        DENY_FLAGS(SYS_clone, NAMESPACES),
        DENY_FLAGS(SYS_personality, ADDR_NO_RANDOMIZE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    for (int capability = 0; capability < 64; capability++)
        if (!(DOCKER_CAPABILITIES >> capability & 1))
            prctl(PR_CAPBSET_DROP, capability);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return perror("seccomp"), 125;
    execvp(argv[1 + no_landlock], argv + 1 + no_landlock);
    return perror("exec"), 127;
}
