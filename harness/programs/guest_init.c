// The init of an emulated machine. It loads the modules /0.ko, /1.ko and so on, makes its root a
// throw-away view of the host's files, runs the shell script /script there, and powers off.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(long result, const char *what) {
    if (result < 0) {
        perror(what);
        reboot(RB_POWER_OFF);
    }
}

static void mount_at(const char *point, const char *type, unsigned long flags, const char *options) {
    mkdir(point, 0755);
    check(mount("host", point, type, flags, options), point);
}

static void load_modules(void) {
    for (int number = 0;; number++) {
        char name[32];
        sprintf(name, "/%d.ko", number);
        int module = open(name, O_RDONLY | O_CLOEXEC);
        if (module < 0)
            return;
        check(syscall(SYS_finit_module, module, "", 0), name);
    }
}

static void enter_host_files(void) {
    mount_at("/host", "9p", MS_RDONLY, "trans=virtio,version=9p2000.L,cache=loose,msize=512000");
    mount_at("/layer", "tmpfs", 0, "");
    mkdir("/layer/upper", 0755);
    mkdir("/layer/work", 0755);
    mount_at("/new", "overlay", 0, "lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work");
    // After a mere chroot the kernel would refuse user namespaces.
    check(chdir("/new") | mount(".", "/", NULL, MS_MOVE, NULL) | chroot("."), "changing the root");
    mount_at("/proc", "proc", 0, "");
    mount_at("/sys", "sysfs", 0, "");
    mount_at("/dev", "devtmpfs", 0, "");
    mount_at("/dev/shm", "tmpfs", 0, "");
}

int main(void) {
    static char script[1 << 16];
    check(read(open("/script", O_RDONLY | O_CLOEXEC), script, sizeof script - 1), "/script");
    load_modules();
    enter_host_files();
    pid_t shell = fork();
    if (shell == 0)
        check(execl("/bin/sh", "sh", "-c", script, NULL), "/bin/sh");
    while (shell > 0 && wait(NULL) != shell) {
    }
    reboot(RB_POWER_OFF);
}
