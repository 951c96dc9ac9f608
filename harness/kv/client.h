/* What the client asks. */
#ifndef KV_CLIENT_H
#define KV_CLIENT_H

#include <stdio.h>

#include "handlers.h"

/* Sends a request and waits for its reply; the including program says how. */
static void exchange(const struct message *request, struct message *reply);

static const struct message *ask(enum request type, uint32_t handle, const char *key, const void *rest, size_t length)
{
    static struct message request, reply;
    request.header = (struct header){.type = type};
    if (handle)
        add(&request, &handle, sizeof handle);
    if (key)
        add_key(&request, key);
    add(&request, rest, length);
    exchange(&request, &reply);
    if (reply.header.type != OK) {
        fprintf(stderr, "kv: request %d failed with status %u\n", type, reply.header.type);
        exit(1);
    }
    return &reply;
}

static void run_client(void)
{
    uint32_t table, one = 1;
    memcpy(&table, ask(OPEN, 0, "prefs", "", 0)->body, sizeof table);
    ask(PUT, table, "state", "\0\0\0\0", 4);
    ask(ADD, table, "state", &one, sizeof one);
    ask(APPEND, table, "state", "ready", 5);
    ask(GET, table, "state", "", 0);
    ask(LIST, table, "st", "", 0);
    ask(DELETE, table, "state", "", 0);
    ask(CLOSE, table, NULL, "", 0);
}

#endif
