// A daemon that answers each message with the sender's user id and its count on that connection,
// and its client.
// Usage: daemon serve|fork|detach|call stream|seqpacket|datagram|tcp PATH|PORT
//        daemon inherit      (serves a stream socket from systemd)
#include "talk.h"
#include <netinet/in.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

static struct sockaddr_storage address;
static socklen_t address_size = sizeof(struct sockaddr_un);

static int open_socket(const char *kind, const char *place) {
    int type = !strcmp(kind, "seqpacket") ? SOCK_SEQPACKET : !strcmp(kind, "datagram") ? SOCK_DGRAM : SOCK_STREAM;
    is_stream = type == SOCK_STREAM;
    if (!strcmp(kind, "tcp")) {
        *(struct sockaddr_in *)&address = (struct sockaddr_in){AF_INET, htons(atoi(place)), {htonl(INADDR_LOOPBACK)}};
        address_size = sizeof(struct sockaddr_in);
    } else {
        address.ss_family = AF_UNIX;
        snprintf(((struct sockaddr_un *)&address)->sun_path, 108, "%s", place);
    }
    return input = output = socket(address.ss_family, type, 0);
}

static int call(int fd, int is_datagram) {
    struct message message = {.length = 4, .type = 1, .body = "ping"};
    // A datagram socket is left unconnected, under a name that the kernel picks.
    if (is_datagram ? bind(fd, (void *)&address, sizeof(sa_family_t)) : connect(fd, (void *)&address, address_size))
        return perror("call"), 1;
    for (int i = 0; i < 2; i++) {
        struct message reply;
        sendto(fd, &message, HEADER_SIZE + 4, 0, is_datagram ? (void *)&address : NULL, is_datagram ? address_size : 0);
        receive(&reply);
    }
    return 0;
}

static int serve_datagrams(int fd) {
    for (int count = 1;; count++) {
        struct message message;
        address_size = sizeof address;
        if (recvfrom(fd, &message, sizeof message, 0, (void *)&address, &address_size) < 0)
            return 1;
        message.length = sprintf((char *)message.body, "message %d", count);
        sendto(fd, &message, HEADER_SIZE + message.length, 0, (void *)&address, address_size);
    }
}

static int serve_message(int fd, int *count) {
    struct message message;
    struct ucred peer;
    input = output = fd;
    if (!receive(&message))
        return close(fd), 0;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    says(&message, "who") ? answer("user %d", peer.uid) : answer("message %d", ++*count);
    return 1;
}

static int serve(int listener, int forks) {
    struct pollfd watched[16] = {{listener, POLLIN}};
    int counts[16] = {0};
    for (int used = 1;;) {
        poll(watched, used, -1);
        for (int i = 1; i < used; i++)
            if (watched[i].revents && !serve_message(watched[i].fd, &counts[i]))
                watched[i].fd = -1;
        if (!watched[0].revents)
            continue;
        int fd = accept(listener, NULL, NULL);
        if (forks && fork() == 0) {
            while (serve_message(fd, counts)) {
            }
            return 0;
        }
        if (forks || used == 16)
            close(fd);
        else
            watched[used++] = (struct pollfd){fd, POLLIN};
    }
}

static int inherit(void) {
    if (atoi(getenv("LISTEN_PID")) != getpid() || atoi(getenv("LISTEN_FDS")) != 1)
        return 1;
    // More than a socket's queue holds, so something has to read them.
    int notify = open_socket("datagram", getenv("NOTIFY_SOCKET"));
    for (int i = 0; i < 600; i++)
        if (sendto(notify, "READY=1", 7, 0, (void *)&address, address_size) < 0)
            return perror("notify"), 1;
    is_stream = 1;
    return serve(3, 0);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "inherit"))
        return inherit();
    int is_datagram = !strcmp(argv[2], "datagram");
    if (!strcmp(argv[1], "detach") && daemon(0, 0))
        return 1;
    int fd = open_socket(argv[2], argv[3]);
    if (!strcmp(argv[1], "call"))
        return call(fd, is_datagram);
    umask(0);
    if (bind(fd, (void *)&address, address_size) || (!is_datagram && listen(fd, 16)))
        return perror("listen"), 1;
    return is_datagram ? serve_datagrams(fd) : serve(fd, !strcmp(argv[1], "fork"));
}
