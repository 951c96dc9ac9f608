// A receiver that does to the machine whatever a message says: a verb, a space, and a path or number.
#include "talk.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/un.h>

static int dial(const void *address, socklen_t size) {
    return connect(socket(*(const sa_family_t *)address, SOCK_STREAM, 0), address, size);
}

static void show_file(const char *path) {
    char content[256] = "";
    int fd = open(path, O_RDONLY);
    fd < 0 || read(fd, content, sizeof content - 1) < 0 ? answer_outcome(-1) : answer("%s", content);
}

static long act(const struct message *verb, const char *object) {
    if (says(verb, "write")) {
        int fd = open(object, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        return fd < 0 ? fd : write(fd, "changed", 7);
    }
    if (says(verb, "connect")) {
        struct sockaddr_un address = {AF_UNIX};
        snprintf(address.sun_path, sizeof address.sun_path, "%s", object);
        if (*object == '@')
            address.sun_path[0] = 0;
        return dial(&address, sizeof(sa_family_t) + strlen(object));
    }
    if (says(verb, "dial")) {
        struct sockaddr_in address = {AF_INET, htons(atoi(object)), {htonl(INADDR_LOOPBACK)}};
        return dial(&address, sizeof address);
    }
    return says(verb, "remove")   ? unlink(object)
           : says(verb, "chmod")  ? chmod(object, 0)
           : says(verb, "signal") ? kill(atoi(object), SIGTERM)
           : says(verb, "mount")  ? mount("none", object, "tmpfs", 0, NULL)
                                  : 0;
}

int main(void) {
    start_sender("stream", say_hello);
    for (struct message message; receive(&message);) {
        char *object = (char *)message.body;
        strsep(&object, " ");
        if (says(&message, "read"))
            show_file(object);
        else if (says(&message, "variable"))
            answer("%s", getenv(object) ?: "unset");
        else
            answer_outcome(act(&message, object));
    }
}
