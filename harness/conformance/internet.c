// TCP and UDP between sockets of this program, on the loopback interface.
#include "sockets.h"

static int listener, client, server;

static void join(int family) {
    listener = bound(family, SOCK_STREAM, loopback(family));
    listen(listener, 9);
    client = connected(family, SOCK_STREAM, address_of(listener));
    server = CALL(accept4, listener, NULL, NULL, SOCK_NONBLOCK);
    fcntl(client, F_SETFL, O_NONBLOCK), SET(client, IPPROTO_TCP, TCP_NODELAY, 1);
    SET(server, IPPROTO_TCP, TCP_NODELAY, 1);
}

CASE(unconnected) {
    int fd = CALL(socket, AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_TCP);
    CALL(socket, AF_INET, SOCK_STREAM, IPPROTO_UDP), EVENTS(fd), READ(fd, 1), SEND(fd, "a");
    CALL(accept, fd, NULL, NULL);
    NAME(getsockname, fd), NAME(getpeername, fd), GET(fd, SOL_SOCKET, SO_PROTOCOL), GET(fd, SOL_SOCKET, SO_PEERCRED);
    GET(fd, IPPROTO_TCP, TCP_NODELAY), SET(fd, IPPROTO_TCP, TCP_NODELAY, 1), GET(fd, IPPROTO_TCP, TCP_NODELAY);
    CALL(shutdown, socket(AF_INET, SOCK_STREAM, 0), SHUT_RDWR), CALL(listen, fd, 1), NAME(getsockname, fd), EVENTS(fd);
    READ(fd, 1);
}

CASE(binding) {
    struct address any = loopback(AF_INET);
    int one = socket(AF_INET, SOCK_STREAM, 0), other = socket(AF_INET, SOCK_STREAM, 0);
    CALL(bind, one, &any.bytes, 8), BIND(one, any), BIND(one, any), NAME(getsockname, one);
    struct address taken = address_of(one);
    BIND(other, taken), BIND(socket(AF_INET, SOCK_DGRAM, 0), taken), close(one), BIND(other, taken);
}

CASE(refused) {
    struct address silent = address_of(bound(AF_INET, SOCK_STREAM, loopback(AF_INET)));
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CONNECT(fd, silent), GET(fd, SOL_SOCKET, SO_ERROR);
    fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CONNECT(fd, silent), settle(), EVENTS(fd), GET(fd, SOL_SOCKET, SO_ERROR), GET(fd, SOL_SOCKET, SO_ERROR);
    NAME(getpeername, fd);
}

CASE(a_conversation) {
    join(AF_INET), NAME(getsockname, client), NAME(getpeername, client), NAME(getsockname, server);
    NAME(getpeername, server);
    struct address name = address_of(listener), near = address_of(client), far = {.length = 16};
    getpeername(server, (void *)&far.bytes, &far.length), SHOW(memcmp(&near.bytes, &far.bytes, 16));
    GET(server, SOL_SOCKET, SO_PEERCRED), CONNECT(client, name), EVENTS(client), READ(server, 1);
    WRITE(client, "hello "), SEND_TO(client, "world", name), settle(), UNREAD(server), EVENTS(server);
    RECEIVE_MESSAGE(server, 3, 99, MSG_PEEK), CALL(recvfrom, server, NULL, 2, MSG_TRUNC, NULL, NULL), READ(server, 99);
    int eager = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CONNECT(eager, name), settle(), EVENTS(eager), GET(eager, SOL_SOCKET, SO_ERROR), CONNECT(eager, name);
    CONNECT(eager, name);
    close(listener), settle(), EVENTS(eager), READ(eager, 1), SEND(eager, "a");
}

CASE(half_closed) {
    join(AF_INET), WRITE(client, "last"), CALL(shutdown, client, SHUT_WR), settle(), EVENTS(client), EVENTS(server);
    SEND(client, "a"), READ(server, 99), READ(server, 99), WRITE(server, "reply"), close(server), settle();
    EVENTS(client), READ(client, 99), READ(client, 99);
}

CASE(closed) {
    join(AF_INET), close(server), settle(), EVENTS(client), READ(client, 1), NAME(getpeername, client);
    SEND(client, "into the void"), settle(), EVENTS(client), READ(client, 1), SEND(client, "a"), SEND(client, "a");
    EVENTS(client);
    NAME(getpeername, client), CALL(shutdown, client, SHUT_RDWR);
}

CASE(reset) {
    join(AF_INET), WRITE(client, "unread"), settle(), close(server), settle();
    EVENTS(client), READ(client, 1), READ(client, 1), SEND(client, "a"), NAME(getpeername, client);
}

CASE(version_six) {
    struct address name = loopback(AF_INET6);
    if (RAW(bind, socket(AF_INET6, SOCK_STREAM, 0), &name.bytes, name.length) == 0)
        join(AF_INET6), NAME(getpeername, server), WRITE(client, "six"), settle(), READ(server, 99);
}

CASE(datagrams) {
    int receiver = bound(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, loopback(AF_INET)),
        sender = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    struct address name = address_of(receiver);
    EVENTS(sender), SEND(sender, "a"), READ(sender, 1), CALL(listen, sender, 1), NAME(getsockname, sender);
    SEND_TO(sender, "first", name), SEND_TO(sender, "", name), NAME(getsockname, sender), settle(), UNREAD(receiver);
    RECEIVE_MESSAGE(receiver, 2, 99, 0), RECEIVE_MESSAGE(receiver, 2, 99, 0), READ(receiver, 1);
    CALL(sendto, sender, buffer, 70000, 0, &name.bytes, name.length), CONNECT(sender, name), NAME(getsockname, sender);
    SEND(sender, "second"), settle(), READ(receiver, 99), close(receiver);
    SEND(sender, "lost"), settle(), EVENTS(sender), READ(sender, 1), SEND(sender, "lost"), settle(), SEND(sender, "a");
}
