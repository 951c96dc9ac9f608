/* A clipboard. A varint length of the rest, a type byte, and strings that each follow their varint length. */
#include "suite.h"

enum { COPY = 1, PASTE, CLEAR };
enum { OK, MALFORMED, EMPTY, TOO_LONG };

struct usage {
    uint32_t copies, bytes;
};

static struct usage usage;
static struct clipboard {
    size_t size;
    char type[64];
    uint8_t content[6000];
    struct usage *usage;
} clipboard = {.usage = &usage};

static struct reader get_string(struct reader *in)
{
    uint32_t size = get_varint(in);
    const uint8_t *data = get_bytes(in, size);
    return (struct reader){data, data ? size : 0};
}

HANDLER int on_copy(struct clipboard *board, struct reader *in)
{
    struct reader type = get_string(in), content = get_string(in);
    if (in->failed || in->left)
        return MALFORMED;
    /* BUG: the limit is from before the buffer was made smaller. */
    if (type.left >= sizeof board->type || content.left > 8192)
        return TOO_LONG;
    memcpy(board->type, type.data, type.left);
    board->type[type.left] = 0;
    memcpy((uint8_t *)board + offsetof(struct clipboard, content), content.data, content.left);
    board->size = content.left;
    board->usage->copies++;
    board->usage->bytes += content.left;
    return OK;
}

HANDLER int on_paste(struct reader *in)
{
    struct reader type = get_string(in);
    if (in->failed)
        return MALFORMED;
    int is_offered = type.left == strlen(clipboard.type) && !memcmp(type.data, clipboard.type, type.left);
    return clipboard.size && is_offered ? OK : EMPTY;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    struct reader in = {data, available};
    size_t size = get_varint(&in);
    return in.failed ? 0 : available - in.left + size;
}

static void on_message(int peer, struct reader in)
{
    int status = MALFORMED;
    get_varint(&in);
    uint8_t type = get_u8(&in);
    switch (type) {
    case COPY: status = on_copy(&clipboard, &in); break;
    case PASTE: status = on_paste(&in); break;
    case CLEAR: status = OK, clipboard.size = 0;
    }
    size_t size = type == PASTE && status == OK ? clipboard.size : 0;
    struct writer *out = new_message();
    put_varint(out, 1 + size);
    put_u8(out, status);
    put_bytes(out, clipboard.content, size);
    send_reply(peer, out);
}

static void on_hang_up(int peer)
{
    usage = (struct usage){0};
    clipboard.size = clipboard.type[0] = 0;
    clipboard.usage = &usage;
}

#ifndef AFL_HARNESS
static void request(uint8_t type, const char *first, const char *second)
{
    static struct writer body;
    const char *strings[] = {first, second, NULL};
    body.size = 0;
    put_u8(&body, type);
    for (const char **string = strings; *string; string++) {
        put_varint(&body, strlen(*string));
        put_bytes(&body, *string, strlen(*string));
    }
    struct writer *out = new_message();
    put_varint(out, body.size);
    put_bytes(out, body.data, body.size);
    ask(out);
}

static void run_client(void)
{
    request(COPY, "text/plain", "Dear all,");
    request(PASTE, "text/plain", NULL);
    request(COPY, "text/html",
            "<p>The meeting has moved to Thursday at ten, in the small room on the second floor. "
            "Please bring the figures for the last quarter.</p>");
    request(PASTE, "text/html", NULL);
    request(CLEAR, NULL, NULL);
#ifdef TRIGGER
    static char page[7000];
    request(COPY, "text/plain", memset(page, 'x', sizeof page - 1));
#endif
}
#endif
