// A pair that locks itself down as privilege-separated daemons do, and checks that it worked.
#include "talk.h"
#include <grp.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define UNPRIVILEGED 4242

static void sender(void) {
    if (!setrlimit(RLIMIT_NOFILE, &(struct rlimit){0}))
        say_hello();
}

int main(void) {
    start_sender("stream", sender);
    closefrom(input + 1);
    if (getuid() == 0 && chroot("/dev"))
        return perror("chroot"), 1;
    if (setgroups(0, NULL) || setgid(UNPRIVILEGED) || setuid(UNPRIVILEGED))
        return perror("setuid"), 1;
    if (setuid(0) == 0)
        return fputs("root came back\n", stderr), 1;
    if (prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT))
        return perror("prctl"), 1;
    for (struct message message; receive(&message);)
        answer("user %d, group %d", geteuid(), getgid());
}
