/* Keeps a key/value store for a child process. Usage: broker [MIB_OF_EXTRA_HEAP] */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"
#include "handlers.h"

static int channel;

static int read_exactly(void *buffer, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = read(channel, (char *)buffer + done, length - done);
        if (count <= 0)
            return 0;
        done += count;
    }
    return 1;
}

static int receive_message(struct message *message)
{
    return read_exactly(&message->header, sizeof message->header) && message->header.length <= MAX_BODY &&
           read_exactly(message->body, message->header.length);
}

static int send_message(const struct message *message)
{
    ssize_t length = sizeof message->header + message->header.length;
    return send(channel, message, length, MSG_NOSIGNAL) == length;
}

static void exchange(const struct message *request, struct message *reply)
{
    if (!send_message(request) || !receive_message(reply))
        exit(1);
}

static void serve(void)
{
    static struct message request, reply;
    while (receive_message(&request)) {
        handle_request(request.header, request.body, &reply);
        if (!send_message(&reply))
            break;
    }
    end_session();
}

int main(int argc, char **argv)
{
    int ends[2], status;
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 || (child = fork()) < 0) {
        perror("kv");
        return 1;
    }
    channel = ends[child == 0];
    close(ends[child != 0]);
    if (child == 0) {
        run_client();
        return 0;
    }
    grow_heap(argc > 1 ? strtoul(argv[1], NULL, 10) : 0);
    serve();
    close(channel);
    return waitpid(child, &status, 0) != child || status != 0;
}
