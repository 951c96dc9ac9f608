/* A sensor hub. Little-endian: a start byte, a type byte, a 16-bit body length, the body, a CRC-32 of all that. */
#include "suite.h"

enum { START = 0x7e, SENSORS = 4 };
enum { PING = 1, CONFIGURE, SAMPLE, DISABLE };
enum { OK, BAD_FRAME, BAD_REQUEST };
enum { LATEST, PEAK, AVERAGE, FILTERS };

static struct sensor {
    uint8_t is_enabled, filter;
    uint16_t window;
} sensors[SENSORS];

static uint32_t crc32(const uint8_t *data, size_t size)
{
    uint32_t crc = ~0u;
    while (size--) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
    }
    return ~crc;
}

HANDLER int on_configure(struct sensor *sensor, struct reader *in)
{
    uint8_t filter = get_u8(in);
    uint16_t window = get_le16(in);
    if (in->failed || filter >= FILTERS || window > 1000)
        return BAD_REQUEST;
    *sensor = (struct sensor){1, filter, window};
    return OK;
}

HANDLER int on_sample(const struct sensor *sensor, uint32_t *value)
{
    uint32_t sum = 20 * sensor->window + 7;
    if (!sensor->is_enabled)
        return BAD_REQUEST;
    /* BUG: the window may be empty. */
    *value = sensor->filter == AVERAGE ? sum / sensor->window : sensor->filter == PEAK ? 27 : 20;
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return available < 4 ? 0 : 8 + get_le16(&(struct reader){data + 2, 2});
}

static struct writer *frame(uint8_t type, const void *body, size_t size)
{
    struct writer *out = new_message();
    put_u8(out, START);
    put_u8(out, type);
    put_le16(out, size);
    put_bytes(out, body, size);
    put_le32(out, crc32(out->data, out->size));
    return out;
}

static int obey(struct reader in, uint32_t *value)
{
    in.left -= 4;
    if (get_le32(&(struct reader){in.data + in.left, 4}) != crc32(in.data, in.left) || get_u8(&in) != START)
        return BAD_FRAME;
    uint8_t type = get_u8(&in);
    get_le16(&in);
    if (type == PING)
        return OK;
    uint8_t index = get_u8(&in);
    if (in.failed || index >= SENSORS)
        return BAD_REQUEST;
    switch (type) {
    case CONFIGURE: return on_configure(&sensors[index], &in);
    case SAMPLE: return on_sample(&sensors[index], value);
    case DISABLE: sensors[index].is_enabled = 0; return OK;
    default: return BAD_REQUEST;
    }
}

static void on_message(int peer, struct reader in)
{
    uint32_t value = 0;
    int status = obey(in, &value);
    send_reply(peer, frame(status, &value, sizeof value));
}

static void on_hang_up(int peer)
{
    memset(sensors, 0, sizeof sensors);
}

#ifndef AFL_HARNESS
static void sample_once(uint8_t sensor, uint8_t filter, uint8_t window)
{
    ask(frame(CONFIGURE, (uint8_t[]){sensor, filter, window, 0}, 4));
    ask(frame(SAMPLE, &sensor, 1));
}

static void run_client(void)
{
    ask(frame(PING, "", 0));
    sample_once(0, LATEST, 1);
    sample_once(1, PEAK, 50);
    ask(frame(DISABLE, (uint8_t[]){1}, 1));
#ifdef TRIGGER
    sample_once(1, AVERAGE, 0);
#endif
}
#endif
