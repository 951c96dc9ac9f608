/* The program: it forks the client, and serves it until it has hung up. */
#ifndef SUITE_SERVER_H
#define SUITE_SERVER_H

#include <poll.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>

enum { LISTENER = MAX_PEERS, CLOCK, SOURCES };

static struct pollfd sources[SOURCES];
static int peer_count;
static struct {
    size_t size;
    uint8_t data[MAX_MESSAGE];
} unread[MAX_PEERS];

static void send_reply(int peer, const struct writer *reply)
{
    send(sources[peer].fd, reply->data, reply->size, MSG_NOSIGNAL);
}

#ifdef DESCRIPTORS
static int arrived[8];
static size_t arrived_count;

static int take_descriptor(void)
{
    if (!arrived_count)
        return -1;
    int file = arrived[0];
    memmove(arrived, arrived + 1, --arrived_count * sizeof *arrived);
    return file;
}

static ssize_t receive(int from, void *buffer, size_t room)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof arrived)];
    struct iovec part = {buffer, room};
    struct msghdr header = {NULL, 0, &part, 1, control, sizeof control};
    ssize_t count = recvmsg(from, &header, MSG_CMSG_CLOEXEC);
    struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&header) : NULL;
    for (size_t at = 0; rights && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
        int file;
        memcpy(&file, CMSG_DATA(rights) + at, sizeof file);
        if (arrived_count < sizeof arrived / sizeof *arrived)
            arrived[arrived_count++] = file;
        else
            close(file);
    }
    return count;
}
#else
#define receive read
#endif

#ifdef TIMER
static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void set_timer(uint64_t deadline_ms)
{
    struct itimerspec when = {.it_value = {deadline_ms / 1000, deadline_ms % 1000 * 1000000}};
    timerfd_settime(sources[CLOCK].fd, TFD_TIMER_ABSTIME, &when, NULL);
}
#endif

static void add_peer(int connection)
{
    for (int peer = 0; peer < MAX_PEERS; peer++) {
        if (sources[peer].fd < 0) {
            sources[peer].fd = connection;
            unread[peer].size = 0;
            peer_count++;
            return;
        }
    }
    close(connection);
}

/* Returns 0 when the peer has to go. */
static int read_messages(int peer)
{
    uint8_t *data = unread[peer].data;
    ssize_t count = receive(sources[peer].fd, data + unread[peer].size, MAX_MESSAGE - unread[peer].size);
    if (count <= 0)
        return 0;
#ifdef PACKETS
    on_message(peer, (struct reader){data, count});
    return 1;
#else
    size_t left = unread[peer].size + count, size;
    for (; (size = message_size(data, left)) && size <= left; data += size, left -= size)
        on_message(peer, (struct reader){data, size});
    memmove(unread[peer].data, data, left);
    unread[peer].size = left;
    return size <= MAX_MESSAGE && left < MAX_MESSAGE;
#endif
}

static void serve_peer(int peer)
{
    if (read_messages(peer))
        return;
    on_hang_up(peer);
    close(sources[peer].fd);
    sources[peer].fd = -1;
    peer_count--;
}

static void serve(void)
{
#if defined TIMER || defined LISTENS
    while (peer_count && poll(sources, SOURCES, -1) > 0) {
#ifdef TIMER
        uint64_t expirations;
        if (sources[CLOCK].revents && read(sources[CLOCK].fd, &expirations, sizeof expirations) > 0)
            on_timer();
#endif
        if (sources[LISTENER].revents)
            add_peer(accept(sources[LISTENER].fd, NULL, NULL));
        for (int peer = 0; peer < MAX_PEERS; peer++)
            if (sources[peer].revents)
                serve_peer(peer);
    }
#else
    while (peer_count)
        serve_peer(0);
#endif
}

/* Gives the parent's socket and the child's, of which a broker that listens has only the first. */
static void open_sockets(int ends[2])
{
#if defined LISTENS
    int length = sprintf(address.sun_path + 1, "suite-%d", getpid());
    address_size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    ends[0] = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(ends[0], (struct sockaddr *)&address, address_size) < 0 || listen(ends[0], MAX_PEERS) < 0)
        fail("listen");
#elif defined PACKETS
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0)
        fail("socketpair");
#else
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        fail("socketpair");
#endif
}

int main(void)
{
    int ends[2] = {0}, status;
    open_sockets(ends);
    pid_t child = fork();
    if (child < 0)
        fail("fork");
    if (child == 0) {
        close(ends[0]);
        connections[0] = ends[1];
        run_client();
        return 0;
    }
    for (int source = 0; source < SOURCES; source++)
        sources[source] = (struct pollfd){-1, POLLIN};
#ifdef LISTENS
    sources[LISTENER].fd = ends[0];
    add_peer(accept(ends[0], NULL, NULL));
#else
    close(ends[1]);
    add_peer(ends[0]);
#endif
#ifdef TIMER
    sources[CLOCK].fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
#endif
#ifdef WORKER
    start_worker();
#endif
    serve();
    return waitpid(child, &status, 0) != child || status != 0;
}

#endif
