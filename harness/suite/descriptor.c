/* Shows its child's shared memory. Little-endian: a 16-bit type, a 16-bit size of the whole, 32-bit arguments. */
#define DESCRIPTORS
#include "suite.h"

#include <sys/stat.h>

enum { ATTACH = 1, PRESENT, DETACH };
enum { OK, MALFORMED, BAD_POOL };

static const uint8_t *pool;
static size_t pool_size;

static void detach(void)
{
    if (pool)
        munmap((void *)pool, pool_size);
    pool = NULL;
}

HANDLER int on_attach(struct reader *in)
{
    struct stat status;
    uint32_t size = get_le32(in);
    int file = take_descriptor();
    if (file < 0)
        return MALFORMED;
    int is_usable = size && size <= 1 << 20 && !fstat(file, &status);
    /* Devices have no size to check. */
    if (is_usable && S_ISREG(status.st_mode))
        is_usable = status.st_size >= size && !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK);
    if (is_usable) {
        detach();
        pool = mmap(NULL, pool_size = size, PROT_READ, MAP_SHARED, file, 0);
    }
    close(file);
    return is_usable ? OK : BAD_POOL;
}

HANDLER int on_present(struct reader *in, uint32_t *brightness)
{
    uint32_t offset = get_le32(in), size = get_le32(in);
    if (in->failed || !pool || offset > pool_size || size > pool_size - offset)
        return BAD_POOL;
    /* BUG: a descriptor that cannot be mapped has left MAP_FAILED here. */
    for (uint32_t at = 0; at < size; at += 64)
        *brightness += pool[offset + at];
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    if (available < 4)
        return 0;
    size_t size = get_le16(&(struct reader){data + 2, 2});
    return size < 4 ? SIZE_MAX : size;
}

static struct writer *event(uint16_t type, int count, const uint32_t *arguments)
{
    struct writer *out = new_message();
    put_le16(out, type);
    put_le16(out, 4 + 4 * count);
    while (count--)
        put_le32(out, *arguments++);
    return out;
}

static void on_message(int peer, struct reader in)
{
    uint32_t brightness = 0;
    int status = MALFORMED, type = get_le16(&in);
    get_le16(&in);
    switch (type) {
    case ATTACH: status = on_attach(&in); break;
    case PRESENT: status = on_present(&in, &brightness); break;
    case DETACH: status = OK, detach();
    }
    send_reply(peer, event(status, 1, &brightness));
}

static void on_hang_up(int peer)
{
    detach();
}

#ifndef AFL_HARNESS
static void show(uint8_t descriptor)
{
    next_step = descriptor;
    ask(event(ATTACH, 1, (uint32_t[]){8192}));
    ask(event(PRESENT, 2, (uint32_t[]){0, 4096}));
    ask(event(PRESENT, 2, (uint32_t[]){4096, 4096}));
    ask(event(DETACH, 0, NULL));
}

static void run_client(void)
{
    show(MEMFD + 8 * KINDS);
#ifdef TRIGGER
    show(PIPE);
#endif
}
#endif
