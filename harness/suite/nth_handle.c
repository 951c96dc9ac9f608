/* Keeps counters for its child. Little-endian: a 32-bit type, a 32-bit body length, the body. */
#include "suite.h"

enum { CREATE = 0x101, ADD, READ, DESTROY };
enum { OK, MALFORMED, BAD_HANDLE, FULL };
enum { FIRST_HANDLE = 0x1000, INLINE_SLOTS = 40, SLOTS = 128 };

struct counter {
    uint32_t is_live, value;
    char *name;
};

/* Few children need more than the first array. */
static struct counter first_slots[INLINE_SLOTS], *more_slots;

static struct counter *slot(uint32_t index)
{
    if (index < INLINE_SLOTS)
        return &first_slots[index];
    return more_slots && index < SLOTS ? &more_slots[index - INLINE_SLOTS] : NULL;
}

HANDLER int on_create(struct reader *in, uint32_t *handle)
{
    if (!in->left || in->left > 32)
        return MALFORMED;
    for (uint32_t index = 0; index < SLOTS; index++) {
        if (!slot(index))
            more_slots = calloc(SLOTS - INLINE_SLOTS, sizeof *more_slots);
        if (!slot(index)->is_live) {
            *slot(index) = (struct counter){1, 0, strndup((const char *)in->data, in->left)};
            *handle = FIRST_HANDLE + index;
            return OK;
        }
    }
    return FULL;
}

HANDLER int on_destroy(struct counter *counter, uint32_t index)
{
    free(counter->name);
    if (index == INLINE_SLOTS) {
        int is_last = 1;
        for (uint32_t later = index + 1; later < SLOTS; later++)
            is_last &= !slot(later)->is_live;
        if (is_last) {
            free(more_slots);
            more_slots = NULL;
        }
    }
    /* BUG: the slot may just have gone with its array. */
    slot(index)->is_live = 0;
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return available < 8 ? 0 : 8 + (size_t)get_le32(&(struct reader){data + 4, 4});
}

static struct writer *begin(uint32_t type, size_t body_size)
{
    struct writer *out = new_message();
    put_le32(out, type);
    put_le32(out, body_size);
    return out;
}

static int obey(struct reader *in, uint32_t *result)
{
    uint32_t type = get_le32(in);
    get_le32(in);
    if (type == CREATE)
        return on_create(in, result);
    uint32_t index = get_le32(in) - FIRST_HANDLE;
    struct counter *counter = slot(index);
    if (!counter || !counter->is_live)
        return BAD_HANDLE;
    switch (type) {
    case ADD: counter->value += get_le32(in); return OK;
    case READ: *result = counter->value; return OK;
    case DESTROY: return on_destroy(counter, index);
    default: return MALFORMED;
    }
}

static void on_message(int peer, struct reader in)
{
    uint32_t result = 0;
    struct writer *out = begin(obey(&in, &result), 4);
    put_le32(out, result);
    send_reply(peer, out);
}

static void on_hang_up(int peer)
{
    for (uint32_t index = 0; slot(index); index++) {
        if (slot(index)->is_live)
            free(slot(index)->name);
        slot(index)->is_live = 0;
    }
    free(more_slots);
    more_slots = NULL;
}

#ifndef AFL_HARNESS
static uint32_t create(const char *name)
{
    struct writer *out = begin(CREATE, strlen(name));
    put_bytes(out, name, strlen(name));
    struct reader reply = ask(out);
    get_bytes(&reply, 8);
    return get_le32(&reply);
}

static void use(uint32_t type, uint32_t handle)
{
    struct writer *out = begin(type, type == ADD ? 8 : 4);
    put_le32(out, handle);
    if (type == ADD)
        put_le32(out, 5);
    ask(out);
}

static void run_client(void)
{
    uint32_t frames = create("frames"), drops = create("dropped");
    use(ADD, frames);
    use(ADD, drops);
    use(READ, frames);
    use(DESTROY, drops);
    use(DESTROY, frames);
#ifdef TRIGGER
    for (int count = 0; count < INLINE_SLOTS; count++)
        create("filler");
    use(DESTROY, create("last"));
#endif
}
#endif
