/* Reading and writing the fields of a message. */
#ifndef SUITE_WIRE_H
#define SUITE_WIRE_H

#include <endian.h>

/* A read past the end gives zeros and sets `failed`. */
struct reader {
    const uint8_t *data;
    size_t left;
    int failed;
};

struct writer {
    size_t size;
    uint8_t data[16384];
};

static inline const uint8_t *get_bytes(struct reader *in, size_t size)
{
    if (in->left < size) {
        in->failed = 1;
        return NULL;
    }
    in->data += size;
    in->left -= size;
    return in->data - size;
}

static inline void put_bytes(struct writer *out, const void *bytes, size_t size)
{
    if (size > sizeof out->data - out->size)
        abort();
    memcpy(out->data + out->size, bytes, size);
    out->size += size;
}

/* An empty writer that lasts until this thread asks for the next. */
static inline struct writer *new_message(void)
{
    static __thread struct writer message;
    message.size = 0;
    return &message;
}

#define INTEGER(name, type, from_wire, to_wire)                                                                        \
    static inline type get_##name(struct reader *in)                                                                   \
    {                                                                                                                  \
        type value = 0;                                                                                                \
        const uint8_t *bytes = get_bytes(in, sizeof value);                                                            \
        if (bytes)                                                                                                     \
            memcpy(&value, bytes, sizeof value);                                                                       \
        return from_wire(value);                                                                                       \
    }                                                                                                                  \
    static inline void put_##name(struct writer *out, type value)                                                      \
    {                                                                                                                  \
        value = to_wire(value);                                                                                        \
        put_bytes(out, &value, sizeof value);                                                                          \
    }

INTEGER(u8, uint8_t, , )
INTEGER(le16, uint16_t, le16toh, htole16)
INTEGER(le32, uint32_t, le32toh, htole32)
INTEGER(be16, uint16_t, be16toh, htobe16)
INTEGER(be32, uint32_t, be32toh, htobe32)
INTEGER(be64, uint64_t, be64toh, htobe64)

/* Seven bits to a byte, the lowest first. */
static inline uint32_t get_varint(struct reader *in)
{
    uint32_t value = 0;
    for (int shift = 0; shift < 28; shift += 7) {
        uint8_t byte = get_u8(in);
        value |= (uint32_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return UINT32_MAX;
}

static inline void put_varint(struct writer *out, uint32_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_u8(out, value | 0x80);
    put_u8(out, value);
}

#endif
