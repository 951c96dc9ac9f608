/* Lets its clients own names, and wait in line for them. A type byte, a byte for the name's length, the name. */
#define LISTENS
#include "suite.h"

enum { HELLO = 1, CLAIM, WATCH, LOOK_UP, GIVE_UP };
enum { OK, MALFORMED, NOT_GREETED, QUEUED, NOT_OWNER, FULL, ACQUIRED };
enum { NAMES = 8, MAX_NAME = 31 };

struct client {
    int peer;
    struct watch {
        unsigned changes;
    } *watch; /* only of a client that has asked for one */
};

static struct client *clients[MAX_PEERS];
static struct name {
    char text[MAX_NAME + 1];
    struct client *owner, *next_in_line;
} names[NAMES];

static struct writer *packet(uint8_t type, const char *name)
{
    struct writer *out = new_message();
    put_u8(out, type);
    put_u8(out, strlen(name));
    put_bytes(out, name, strlen(name));
    return out;
}

static struct name *find_name(const char *text)
{
    for (struct name *name = names; name < names + NAMES; name++)
        if (name->owner && !strcmp(name->text, text))
            return name;
    return NULL;
}

HANDLER int on_claim(struct client *client, const char *text)
{
    struct name *name = find_name(text);
    if (name) {
        if (name->owner == client)
            return OK;
        name->next_in_line = client;
        return QUEUED;
    }
    for (name = names; name < names + NAMES; name++) {
        if (!name->owner) {
            strcpy(name->text, text);
            name->owner = client;
            return OK;
        }
    }
    return FULL;
}

HANDLER void hand_over(struct name *name)
{
    struct client *heir = name->next_in_line;
    name->owner = heir;
    name->next_in_line = NULL;
    if (heir) {
        /* BUG: the heir need not be watching. */
        heir->watch->changes++;
        send_reply(heir->peer, packet(ACQUIRED, name->text));
    }
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return available < 2 ? 0 : 2 + data[1];
}

static int obey(int peer, uint8_t type, const char *text)
{
    struct client *client = clients[peer];
    if (type == HELLO && !client) {
        clients[peer] = malloc(sizeof *client);
        *clients[peer] = (struct client){peer};
        return OK;
    }
    if (!client)
        return NOT_GREETED;
    struct name *name = find_name(text);
    switch (type) {
    case CLAIM: return on_claim(client, text);
    case LOOK_UP: return name ? OK : NOT_OWNER;
    case WATCH:
        if (!client->watch)
            client->watch = calloc(1, sizeof *client->watch);
        return OK;
    case GIVE_UP:
        if (!name || name->owner != client)
            return NOT_OWNER;
        hand_over(name);
        return OK;
    default: return MALFORMED;
    }
}

static void on_message(int peer, struct reader in)
{
    char text[MAX_NAME + 1] = {0};
    uint8_t type = get_u8(&in), length = get_u8(&in);
    if (length <= MAX_NAME)
        memcpy(text, in.data, length);
    send_reply(peer, packet(length <= MAX_NAME ? obey(peer, type, text) : MALFORMED, ""));
}

/* The names of a client that has gone are free for anyone. */
static void on_hang_up(int peer)
{
    struct client *client = clients[peer];
    if (!client)
        return;
    for (struct name *name = names; name < names + NAMES; name++) {
        if (name->owner == client)
            *name = (struct name){0};
        if (name->next_in_line == client)
            name->next_in_line = NULL;
    }
    free(client->watch);
    free(client);
    clients[peer] = NULL;
}

#ifndef AFL_HARNESS
static void run_client(void)
{
    ask(packet(HELLO, "editor"));
    ask(packet(CLAIM, "org.example.Spelling"));
    ask(packet(LOOK_UP, "org.example.Spelling"));
#ifdef TRIGGER
    next_step = 1;
    ask(packet(HELLO, "viewer"));
    ask(packet(CLAIM, "org.example.Spelling"));
    next_step = 0;
#endif
    ask(packet(GIVE_UP, "org.example.Spelling"));
}
#endif
