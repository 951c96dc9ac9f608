// Usage: delegates HOW. Each handler starts a process in the way that HOW names, and waits for it
// before it checks the size. With "worker" the process itself checks it.
#include "framed.h"
#include <spawn.h>
#include <sys/wait.h>

static int delegate(const char *how, uint64_t size) {
    char *words[] = {"true", NULL};
    pid_t child;
    int status = -1;
    if (!strcmp(how, "system"))
        return system("true");
    if (!strcmp(how, "popen")) {
        FILE *output = popen("true", "r");
        return output && fgetc(output) == EOF ? pclose(output) : -1;
    }
    if (!strcmp(how, "spawn")) {
        if (posix_spawn(&child, "/bin/true", NULL, NULL, words, environ))
            return -1;
    } else if (!strcmp(how, "worker")) {
        if ((child = fork()) == 0)
            check_size(size), _exit(0);
    } else if ((child = !strcmp(how, "vfork") ? vfork() : fork()) == 0) {
        execv("/bin/true", words);
        _exit(127);
    }
    return waitpid(child, &status, 0) == child ? status : -1;
}

int main(int argc, char **argv) {
    start_sender("stream", send_sizes);
    for (struct message message; receive(&message);) {
        int status = delegate(argv[1], word_at(&message, 0));
        if (status == 0 && strcmp(argv[1], "worker"))
            check_size(word_at(&message, 0));
        transmit(0, &status, sizeof status);
    }
}
