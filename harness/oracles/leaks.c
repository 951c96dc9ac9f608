// Usage: leaks descriptor|memory [SOCKET], and leaks call SOCKET. With a socket it is a daemon, and `call` its client.
// A session holds its notes and its attachments until it ends. A cache of names fills up and stays.
#include "broker.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/un.h>

enum { NOTE = 1, ATTACH, LOOK_UP };

#define CACHED 40
#define SESSIONS 8

struct item {
    struct item *next;
    int fd;
    char text[24];
};

static struct item *items[SESSIONS];

static void keep(struct item **list, struct item *item, int fd) {
    item->next = *list, item->fd = fd;
    *list = item;
}

HANDLER static void on_note(struct item **list, const char *text) {
    struct item *volatile item = calloc(1, sizeof *item);
    if (strlen(text) >= sizeof item->text) {
        if (is_fixed || !is("memory"))
            free(item);
        return answer("too long");
    }
    strcpy(item->text, text);
    keep(list, item, -1);
    answer("noted");
}

HANDLER static void on_look_up(const char *name) {
    static struct { char *name; int fd; } cache[CACHED];
    static unsigned turn;
    unsigned slot = turn++ % CACHED;
    if (cache[slot].name)
        free(cache[slot].name), close(cache[slot].fd);
    cache[slot].name = strdup(name), cache[slot].fd = open("/dev/null", O_RDONLY);
    answer("cached");
}

static void end_session(struct item **list) {
    for (struct item *item; (item = *list); free(item))
        *list = item->next, close(item->fd);
    close(input);
}

HANDLER static int serve_message(struct item **list, int fd) {
    struct message message;
    int fds[MOST_DESCRIPTORS], used = 0;
    input = output = fd;
    int count = receive_descriptors(&message, fds);
    if (count < 0)
        return end_session(list), 0;
    if (message.type == NOTE)
        on_note(list, text_of(&message));
    else if (message.type == LOOK_UP)
        on_look_up(text_of(&message));
    else if (message.type == ATTACH && count > 0)
        keep(list, calloc(1, sizeof **list), fds[used++]), answer("attached");
    while ((is_fixed || !is("descriptor")) && used < count)
        close(fds[used++]);
    return 1;
}

static void sender(void) {
    struct message reply;
    request_text(NOTE, "buy milk");
    transmit_descriptor(ATTACH, open("/dev/null", O_RDONLY));
    receive(&reply);
    request_text(LOOK_UP, "localhost");
}

static int serve(int listener) {
    struct pollfd watched[SESSIONS + 1] = {[0 ... SESSIONS - 1] = {-1, POLLIN}, {listener, POLLIN}};
    while (poll(watched, SESSIONS + 1, -1) > 0) {
        int vacant = -1;
        for (int i = 0; i < SESSIONS; i++) {
            if (watched[i].revents && !serve_message(&items[i], watched[i].fd))
                watched[i].fd = -1;
            vacant = watched[i].fd < 0 ? i : vacant;
        }
        if (watched[SESSIONS].revents && vacant >= 0)
            watched[vacant].fd = accept(listener, NULL, NULL);
        else if (watched[SESSIONS].revents)
            close(accept(listener, NULL, NULL));
    }
    return 1;
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "descriptor";
    if (argc < 3) {
        start_sender("seqpacket", sender);
        while (serve_message(items, input)) {
        }
        return 0;
    }
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[2]);
    input = output = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (is("call"))
        return connect(input, (void *)&address, sizeof address) ? 1 : (sender(), 0);
    return bind(input, (void *)&address, sizeof address) || listen(input, 16) || serve(input);
}
