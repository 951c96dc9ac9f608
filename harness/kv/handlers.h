/* A key/value store, and the requests that a client may make of it. */
#ifndef KV_HANDLERS_H
#define KV_HANDLERS_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BODY = 4096, MAX_KEY = 32, MAX_VALUE = 1024, MAX_TABLES = 8, MAX_ENTRIES = 64 };

/* Every request but OPEN starts with a table's handle. A key is a length byte and that many bytes. */
enum request {
    OPEN = 1, /* key (the table's name) -> handle */
    PUT,      /* handle, key, value */
    GET,      /* handle, key -> value */
    APPEND,   /* handle, key, more of the value */
    ADD,      /* handle, key, uint32 -> the sum */
    DELETE,   /* handle, key */
    LIST,     /* handle, key (a prefix) -> keys */
    CLOSE,    /* handle */
};

enum status { OK, UNKNOWN_REQUEST, MALFORMED, BAD_HANDLE, NOT_FOUND, EXISTS, FULL };

struct header {
    uint32_t length; /* of the body */
    uint32_t type;   /* a request, or in a reply its status */
};

struct message {
    struct header header;
    uint8_t body[MAX_BODY];
};

struct bytes {
    const uint8_t *data;
    size_t length;
};

struct entry {
    struct entry *next;
    char key[MAX_KEY + 1];
    uint8_t *value;
    size_t length;
};

struct table {
    uint32_t handle; /* 0 when the slot is free */
    char name[MAX_KEY + 1];
    struct entry *entries;
    unsigned count;
};

static struct table tables[MAX_TABLES];
static uint32_t tables_opened;

static int take(struct bytes *in, void *out, size_t length)
{
    if (in->length < length)
        return 0;
    memcpy(out, in->data, length);
    in->data += length;
    in->length -= length;
    return 1;
}

static int take_key(struct bytes *in, char *key)
{
    uint8_t length;
    if (!take(in, &length, 1) || length > MAX_KEY || !take(in, key, length))
        return 0;
    key[length] = 0;
    return strlen(key) == length;
}

/* The limits on keys, values and entries keep every message within MAX_BODY. */
static void add(struct message *message, const void *data, size_t length)
{
    memcpy(message->body + message->header.length, data, length);
    message->header.length += length;
}

static void add_key(struct message *message, const char *key)
{
    uint8_t length = strlen(key);
    add(message, &length, 1);
    add(message, key, length);
}

/* The link that points to the entry, or the null one at the end of the list. */
static struct entry **find(struct table *table, const char *key)
{
    struct entry **link = &table->entries;
    while (*link && strcmp((*link)->key, key))
        link = &(*link)->next;
    return link;
}

static void drop_entry(struct table *table, struct entry **link)
{
    struct entry *entry = *link;
    *link = entry->next;
    table->count--;
    free(entry->value);
    free(entry);
}

static enum status on_open(struct bytes in, struct message *reply)
{
    char name[MAX_KEY + 1];
    if (!take_key(&in, name) || !*name || in.length)
        return MALFORMED;
    struct table *vacant = NULL;
    for (struct table *table = tables; table < tables + MAX_TABLES; table++) {
        if (!table->handle)
            vacant = table;
        else if (!strcmp(table->name, name))
            return EXISTS;
    }
    if (!vacant)
        return FULL;
    /* Scattered, so that a stale or made-up handle is unlikely to name a table. */
    vacant->handle = ++tables_opened * 0x9e3779b1u;
    strcpy(vacant->name, name);
    add(reply, &vacant->handle, sizeof vacant->handle);
    return OK;
}

/* Writes `value` after the first `keep` bytes of the entry's own. */
static enum status store(struct entry *entry, size_t keep, struct bytes value)
{
    uint8_t *grown = keep + value.length > MAX_VALUE ? NULL : realloc(entry->value, keep + value.length + 1);
    if (!grown)
        return FULL;
    memcpy(grown + keep, value.data, value.length);
    entry->value = grown;
    entry->length = keep + value.length;
    return OK;
}

static enum status on_put(struct table *table, const char *key, struct bytes value)
{
    struct entry **link = find(table, key);
    if (*link)
        return store(*link, 0, value);
    if (table->count == MAX_ENTRIES || !(*link = calloc(1, sizeof **link)))
        return FULL;
    table->count++;
    strcpy((*link)->key, key);
    enum status status = store(*link, 0, value);
    if (status != OK)
        drop_entry(table, link);
    return status;
}

static enum status on_add(struct entry *entry, struct bytes in, struct message *reply)
{
    uint32_t sum, amount;
    if (!take(&in, &amount, sizeof amount) || entry->length != sizeof sum)
        return MALFORMED;
    memcpy(&sum, entry->value, sizeof sum);
    if (__builtin_add_overflow(sum, amount, &sum))
        return FULL;
    memcpy(entry->value, &sum, sizeof sum);
    add(reply, &sum, sizeof sum);
    return OK;
}

static enum status on_list(struct table *table, const char *prefix, struct message *reply)
{
    for (struct entry *entry = table->entries; entry; entry = entry->next)
        if (!strncmp(entry->key, prefix, strlen(prefix)))
            add_key(reply, entry->key);
    return OK;
}

static enum status on_close(struct table *table)
{
    while (table->entries)
        drop_entry(table, &table->entries);
    table->handle = 0;
    return OK;
}

static enum status dispatch(uint32_t type, struct bytes in, struct message *reply)
{
    if (type < OPEN || type > CLOSE)
        return UNKNOWN_REQUEST;
    if (type == OPEN)
        return on_open(in, reply);

    uint32_t handle;
    if (!take(&in, &handle, sizeof handle))
        return MALFORMED;
    struct table *table = tables;
    while (table < tables + MAX_TABLES && table->handle != handle)
        table++;
    if (!handle || table == tables + MAX_TABLES)
        return BAD_HANDLE;
    if (type == CLOSE)
        return on_close(table);

    char key[MAX_KEY + 1];
    if (!take_key(&in, key))
        return MALFORMED;
    if (type == PUT)
        return on_put(table, key, in);
    if (type == LIST)
        return on_list(table, key, reply);

    struct entry **link = find(table, key);
    if (!*link)
        return NOT_FOUND;
    switch (type) {
    case GET:
        add(reply, (*link)->value, (*link)->length);
        return OK;
    case APPEND:
        return store(*link, (*link)->length, in);
    case ADD:
        return on_add(*link, in, reply);
    default:
        drop_entry(table, link);
        return OK;
    }
}

static void handle_request(struct header header, const uint8_t *body, struct message *reply)
{
    reply->header.length = 0;
    reply->header.type = dispatch(header.type, (struct bytes){body, header.length}, reply);
}

/* Forgets a client that has gone. */
static void end_session(void)
{
    for (struct table *table = tables; table < tables + MAX_TABLES; table++)
        on_close(table);
    tables_opened = 0;
}

/* Stands for the rest of a large program: heap that is in use, but not by these handlers. */
static void grow_heap(size_t mebibytes)
{
    static void *volatile kept;
    enum { CHUNK = 64 << 10 };
    for (size_t i = 0; i < mebibytes * ((1 << 20) / CHUNK); i++) {
        if (!(kept = malloc(CHUNK)))
            exit(1);
        memset(kept, 1 + i % 255, CHUNK);
    }
}

#endif
