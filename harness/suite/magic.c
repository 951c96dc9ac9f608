/* Loads saved sessions for its child. Big-endian: a 32-bit length of the rest, a type byte, a body. */
#include "suite.h"

enum { PROBE = 1, IMPORT, COUNT, FORGET };
enum { OK, MALFORMED, UNKNOWN_FORMAT, CORRUPT };

#define CURRENT_MAGIC 0xc3a5c85c97cb3127
#define PACKED_MAGIC 0xb492b66fbe98f273
#define LEGACY_MAGIC 0x9ae16a3b2f90404f

struct format {
    size_t record_size;
    int (*is_intact)(struct reader records);
};

static uint32_t records_loaded;

static int has_no_empty_record(struct reader records)
{
    while (records.left >= 4)
        if (!get_be32(&records))
            return 0;
    return 1;
}

static int is_sorted(struct reader records)
{
    for (uint16_t last = 0, next; records.left >= 2; last = next)
        if ((next = get_be16(&records)) < last)
            return 0;
    return 1;
}

HANDLER const struct format *find_format(uint64_t magic)
{
    static const struct format current = {4, has_no_empty_record}, packed = {2, is_sorted}, legacy = {4, NULL};
    switch (magic) {
    case CURRENT_MAGIC: return &current;
    case PACKED_MAGIC: return &packed;
    case LEGACY_MAGIC: return &legacy;
    default: return NULL;
    }
}

HANDLER int on_import(struct reader *in)
{
    const struct format *format = find_format(get_be64(in));
    uint16_t count = get_be16(in);
    if (!format)
        return UNKNOWN_FORMAT;
    if (in->failed || in->left != count * format->record_size)
        return MALFORMED;
    /* BUG: the legacy format has no such check. */
    if (!format->is_intact(*in))
        return CORRUPT;
    records_loaded += count;
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return available < 4 ? 0 : 4 + (size_t)get_be32(&(struct reader){data, available});
}

static struct writer *begin(uint8_t type, size_t body_size)
{
    struct writer *out = new_message();
    put_be32(out, 1 + body_size);
    put_u8(out, type);
    return out;
}

static void on_message(int peer, struct reader in)
{
    int status = OK;
    get_be32(&in);
    switch (get_u8(&in)) {
    case PROBE: status = find_format(get_be64(&in)) ? OK : UNKNOWN_FORMAT; break;
    case IMPORT: status = on_import(&in); break;
    case COUNT: break;
    case FORGET: records_loaded = 0; break;
    default: status = MALFORMED;
    }
    struct writer *out = begin(status, 4);
    put_be32(out, records_loaded);
    send_reply(peer, out);
}

static void on_hang_up(int peer)
{
    records_loaded = 0;
}

#ifndef AFL_HARNESS
static void import(uint64_t magic, uint16_t count)
{
    struct writer *out = begin(IMPORT, 10 + 4 * count);
    put_be64(out, magic);
    put_be16(out, count);
    for (int record = 0; record < count; record++)
        put_be32(out, 1000 + record);
    ask(out);
}

static void run_client(void)
{
    struct writer *out = begin(PROBE, 8);
    put_be64(out, CURRENT_MAGIC);
    ask(out);
    import(CURRENT_MAGIC, 3);
    import(CURRENT_MAGIC, 1);
    ask(begin(COUNT, 0));
    ask(begin(FORGET, 0));
#ifdef TRIGGER
    import(LEGACY_MAGIC, 1);
#endif
}
#endif
