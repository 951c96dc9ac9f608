// Who a process is: ids, groups, sessions, limits and settings, and what they allow.
#include "files.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static void note_ids(int line) {
    uid_t ids[6];
    CALL(getresuid, ids, ids + 1, ids + 2), CALL(getresgid, ids + 3, ids + 4, ids + 5);
    note_at(line, "  user %d %d %d, group %d %d %d", ids[0], ids[1], ids[2], ids[3], ids[4], ids[5]);
}

#define IDS() note_ids(__LINE__)

CASE(asking) {
    uid_t user = CALL(getuid);
    gid_t group = CALL(getgid), groups[64];
    CALL(geteuid), CALL(getegid), IDS(), CALL(getpid), CALL(getppid), CALL(getpgrp), CALL(getpgid, 0), CALL(getsid, 0);
    CALL(getgroups, 0, NULL), BYTES(groups, 4 * CALL(getgroups, 64, groups)), CALL(getgroups, -1, groups);
    CALL(setuid, user), CALL(setgid, group), CALL(setreuid, -1, user), CALL(setregid, group, -1);
    CALL(setresuid, -1, -1, user);
    CALL(setresgid, -1, group, -1), CALL(setfsuid, user), CALL(setfsgid, group), IDS();
}

CASE(giving_up_root) {
    if (geteuid() != 0) {
        NOTE("setgroups() is for root");
        return;
    }
    IN_CHILD {
        CALL(setgroups, 2, ((gid_t[]){30, 20})), BYTES(buffer, 4 * CALL(getgroups, 9, buffer));
        CALL(getgroups, 1, buffer);
        CALL(setuid, -1), CALL(setresgid, 1, 2, 3), CALL(setreuid, -1, 5), IDS(), CALL(setuid, 6), CALL(setgid, 3);
        CALL(setgid, 9);
        CALL(setregid, 3, 1), IDS(), CALL(setgroups, 0, NULL), CALL(setuid, 0), CALL(setresuid, 1, 2, 3);
        CALL(setreuid, 3, -1);
        CALL(setreuid, 2, 1), IDS(), CALL(setuid, 0), CALL(chroot, ".");
    }
    IDS();
}

CASE(permissions) {
    if (geteuid() != 0)
        return;
    umask(0), mkdir("closed", 0700), mkdir("sticky", 01777), mkdir("open", 0777), mkdir("team", 0777);
    RAW(chown, "team", 0, 77), chmod("team", 02777);
    make_file("closed/file", ""), make_file("sticky/roots", ""), make_file("readable", ""), chmod("readable", 0644);
    int early = make_file("secret", "text"), writable = make_file("writable", "");
    fchmod(early, 0600), fchmod(writable, 0666);
    IN_CHILD {
        RAW(setgroups, 0, NULL), RAW(setgid, 50), RAW(setresuid, 50, 50, 0);
        CALL(open, "secret", O_RDONLY), READ(early, 9), CALL(open, "readable", O_RDWR);
        CALL(open, "readable", O_TRUNC), CALL(truncate, "readable", 0);
        STATUS(stat, "closed/file"), CALL(chdir, "closed"), CALL(open, "closed", O_RDONLY), CALL(creat, "new", 0600);
        CALL(unlink, "readable");
        CALL(unlink, "sticky/roots"), CALL(rename, "sticky/roots", "open/x"), CALL(chmod, "readable", 0);
        CALL(chown, "readable", 50, 50);
        CALL(utimensat, AT_FDCWD, "readable", NULL, 0), CALL(utimensat, AT_FDCWD, "writable", NULL, 0);
        CALL(chown, "readable", -1, -1);
        WRITE(CALL(creat, "sticky/own", 0), "a"), STATUS(stat, "sticky/own"), CALL(open, "sticky/own", O_RDONLY);
        CALL(chown, "sticky/own", 0, -1);
        CALL(unlink, "sticky/own"), CALL(mkdir, "team/inner", 0755), STATUS(stat, "team/inner");
        RAW(setresuid, -1, 0, -1), CALL(access, "secret", R_OK), CALL(faccessat2, AT_FDCWD, "secret", R_OK, AT_EACCESS);
    }
    umask(022);
}

CASE(sessions) {
    pid_t group = getpgrp();
    IN_CHILD {
        SHOW(getpgrp() == group), CALL(setpgid, 0, -1), CALL(setpgid, getppid(), 0), CALL(setpgid, 0, 0);
        SHOW(getpgrp() == getpid());
        SHOW(getpgid(getppid()) == group), CALL(setsid), CALL(setpgid, 0, group), SHOW(TRY(setsid) == getpid());
        SHOW(getsid(0) == getpid());
        CALL(setpgid, 0, 0), CALL(getpgid, 30000), CALL(getsid, 30000);
    }
}

CASE(limits) {
    struct rlimit limit;
    for (int resource = 0; resource <= RLIM_NLIMITS; resource++)
        CALL(getrlimit, resource, &limit), BYTES(&limit, sizeof limit);
    IN_CHILD {
        CALL(setrlimit, RLIMIT_NOFILE, (&(struct rlimit){50, 60}));
        CALL(setrlimit, RLIMIT_NOFILE, (&(struct rlimit){61, 60}));
        CALL(prlimit64, 0, RLIMIT_NOFILE, (&(struct rlimit){50, 70}), NULL);
        CALL(prlimit64, getpid(), RLIMIT_NOFILE, NULL, &limit);
        BYTES(&limit, sizeof limit), CALL(getrlimit, RLIMIT_NOFILE, NULL);
        CALL(prlimit64, 30000, RLIMIT_NOFILE, NULL, &limit);
    }
}

CASE(settings) {
    int value;
    IN_CHILD {
        CALL(prctl, PR_SET_PDEATHSIG, SIGHUP), CALL(prctl, PR_GET_PDEATHSIG, &value), SHOW(value);
        CALL(prctl, PR_SET_PDEATHSIG, 99);
        CALL(prctl, PR_GET_DUMPABLE), CALL(prctl, PR_SET_NO_NEW_PRIVS, 1), CALL(prctl, PR_GET_NO_NEW_PRIVS);
        CALL(prctl, PR_CAPBSET_READ, 0);
        CALL(prctl, PR_SET_KEEPCAPS, 1), CALL(prctl, PR_GET_KEEPCAPS), CALL(prctl, PR_SET_NAME, BAD_ADDRESS);
        CALL(prctl, 9999);
        IN_CHILD CALL(prctl, PR_GET_PDEATHSIG, &value), SHOW(value);
    }
}

CASE(the_machine) {
    struct utsname names;
    struct sysinfo info;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    unsigned cpu;
    CALL(uname, &names), BYTES(names.release, strlen(names.release)), CALL(uname, BAD_ADDRESS), CALL(sysinfo, &info);
    SHOW(info.totalram);
    CALL(capget, &header, buffer), BYTES(buffer, 24), CALL(getcpu, &cpu, NULL), CALL(getcpu, BAD_ADDRESS, NULL);
    CALL(sched_get_priority_max, SCHED_FIFO), CALL(sched_get_priority_min, SCHED_FIFO);
    CALL(sched_get_priority_min, 99);
    CALL(sched_getaffinity, gettid(), 128, buffer), CALL(sched_getaffinity, 0, 1, buffer);
    CALL(sched_getparam, 0, buffer);
    CALL(sched_getscheduler, 0), CALL(sched_getattr, 0, buffer, 48, 0), CALL(getpriority, PRIO_PROCESS, 0);
}
