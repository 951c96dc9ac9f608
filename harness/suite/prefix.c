/* Installs firmware, which comes in 50 blocks, in order. Little-endian: a 16-bit body length, a type byte, a byte
 * of flags, the body. */
#include "suite.h"

enum { BLOCK = 1, INSPECT, PATCH, ACTIVATE };
enum { OK, MALFORMED, OUT_OF_ORDER, INCOMPLETE };
enum { BLOCKS = 50, BLOCK_SIZE = 32, BANKS = 2, KEEP_BACKUP = 0x10 };

static uint8_t image[BLOCKS * BLOCK_SIZE], first_bank[sizeof image];
static uint32_t blocks_received, digest;

/* Only the bank that the device boots from has room for a backup. */
static struct bank {
    uint32_t version;
    uint8_t *backup;
} banks[BANKS] = {{0, first_bank}};

HANDLER int on_block(struct reader *in)
{
    uint16_t index = get_le16(in);
    if (in->left != BLOCK_SIZE)
        return MALFORMED;
    if (index != blocks_received || index == BLOCKS)
        return OUT_OF_ORDER;
    memcpy(image + BLOCK_SIZE * blocks_received++, in->data, BLOCK_SIZE);
    while (in->left)
        digest = (digest ^ get_u8(in)) * 16777619;
    return OK;
}

HANDLER int on_inspect(struct reader *in, uint32_t *result)
{
    uint16_t offset = get_le16(in);
    if (in->failed || offset > sizeof image - sizeof *result)
        return MALFORMED;
    memcpy(result, image + offset, sizeof *result);
    return OK;
}

HANDLER int on_patch(struct reader *in)
{
    uint16_t offset = get_le16(in);
    if (in->failed || offset + in->left > sizeof image)
        return MALFORMED;
    memcpy(image + offset, in->data, in->left);
    return OK;
}

HANDLER int on_activate(struct reader *in, uint8_t flags)
{
    uint8_t index = get_u8(in);
    uint32_t version = get_le32(in);
    if (in->failed || index >= BANKS || flags & ~KEEP_BACKUP)
        return MALFORMED;
    struct bank *bank = &banks[index];
    /* BUG: going back to an older version keeps a backup, also where there is no room for one. */
    if (flags & KEEP_BACKUP && version < bank->version)
        for (size_t at = 0; at < sizeof image; at++)
            bank->backup[at] = ~image[at];
    bank->version = version;
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return available < 2 ? 0 : 4 + get_le16(&(struct reader){data, 2});
}

static struct writer *begin(uint8_t type, uint8_t flags, size_t body_size)
{
    struct writer *out = new_message();
    put_le16(out, body_size);
    put_u8(out, type);
    put_u8(out, flags);
    return out;
}

static int obey(struct reader *in, uint32_t *result)
{
    get_le16(in);
    uint8_t type = get_u8(in), flags = get_u8(in);
    if (type == BLOCK)
        return on_block(in);
    if (blocks_received < BLOCKS)
        return INCOMPLETE;
    switch (type) {
    case INSPECT: return on_inspect(in, result);
    case PATCH: return on_patch(in);
    case ACTIVATE: *result = digest; return on_activate(in, flags);
    default: return MALFORMED;
    }
}

static void on_message(int peer, struct reader in)
{
    uint32_t result = 0;
    struct writer *out = begin(obey(&in, &result), 0, 4);
    put_le32(out, result);
    send_reply(peer, out);
}

static void on_hang_up(int peer)
{
    blocks_received = digest = banks[0].version = banks[1].version = 0;
}

#ifndef AFL_HARNESS
static void activate(uint8_t bank, uint32_t version, uint8_t flags)
{
    struct writer *out = begin(ACTIVATE, flags, 5);
    put_u8(out, bank);
    put_le32(out, version);
    ask(out);
}

static void run_client(void)
{
    struct writer *out;
    for (int index = 0; index < BLOCKS; index++) {
        out = begin(BLOCK, 0, 2 + BLOCK_SIZE);
        put_le16(out, index);
        for (uint32_t at = index * BLOCK_SIZE; out->size < 6 + BLOCK_SIZE; at++)
            put_u8(out, at * at * 2654435761u >> 24);
        ask(out);
    }
    out = begin(INSPECT, 0, 2);
    put_le16(out, 64);
    ask(out);
    out = begin(PATCH, 0, 10);
    put_le16(out, 128);
    put_bytes(out, "SN-20417", 8);
    ask(out);
    activate(0, 7, 0);
#ifdef TRIGGER
    activate(1, 7, 0);
    activate(1, 6, KEEP_BACKUP);
#endif
}
#endif
