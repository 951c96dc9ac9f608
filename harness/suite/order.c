/* Plays sound for its child. Packets: a type byte, then little-endian fields. */
#define PACKETS
#include "suite.h"

enum { SET_FORMAT = 1, PREPARE, START, WRITE, PAUSE, RESUME, STOP, POSITION };
enum { OK, MALFORMED, WRONG_STATE };
enum state { NEW, CONFIGURED, PREPARED, RUNNING, PAUSED };

static struct stream {
    enum state state;
    uint32_t ring_size, position;
    uint8_t *ring;
} stream;

static int move(enum state from, enum state to)
{
    if (stream.state != from)
        return WRONG_STATE;
    stream.state = to;
    return OK;
}

HANDLER int on_set_format(struct reader *in)
{
    uint32_t rate = get_le32(in);
    uint8_t channels = get_u8(in);
    if (in->failed || rate < 8000 || rate > 192000 || channels < 1 || channels > 8)
        return MALFORMED;
    if (stream.state == RUNNING)
        return WRONG_STATE;
    uint32_t ring_size = rate / 100 * channels;
    if (stream.state != PAUSED)
        stream.state = CONFIGURED;
    if (ring_size != stream.ring_size) {
        free(stream.ring);
        stream.ring = NULL;
        stream.ring_size = ring_size;
    }
    return OK;
}

HANDLER int on_prepare(void)
{
    if (stream.state == CONFIGURED && !stream.ring)
        stream.ring = malloc(stream.ring_size);
    return move(CONFIGURED, PREPARED);
}

HANDLER int on_write(struct reader *in)
{
    if (stream.state != RUNNING)
        return WRONG_STATE;
    /* BUG: a stream that took a new format while it was paused has no ring. */
    while (in->left)
        stream.ring[stream.position++ % stream.ring_size] = get_u8(in);
    return OK;
}

static int obey(struct reader *in)
{
    switch (get_u8(in)) {
    case SET_FORMAT: return on_set_format(in);
    case PREPARE: return on_prepare();
    case START: return move(PREPARED, RUNNING);
    case WRITE: return on_write(in);
    case PAUSE: return move(RUNNING, PAUSED);
    case RESUME: return move(PAUSED, RUNNING);
    case STOP: return move(stream.state == PAUSED ? PAUSED : RUNNING, CONFIGURED);
    case POSITION: return OK;
    default: return MALFORMED;
    }
}

static void on_message(int peer, struct reader in)
{
    struct writer *out = new_message();
    put_u8(out, obey(&in));
    put_le32(out, stream.position);
    send_reply(peer, out);
}

static void on_hang_up(int peer)
{
    free(stream.ring);
    stream = (struct stream){NEW};
}

#ifndef AFL_HARNESS
static void request(uint8_t type, const char *samples)
{
    struct writer *out = new_message();
    put_u8(out, type);
    put_bytes(out, samples, strlen(samples));
    ask(out);
}

static void set_format(uint32_t rate, uint8_t channels)
{
    struct writer *out = new_message();
    put_u8(out, SET_FORMAT);
    put_le32(out, rate);
    put_u8(out, channels);
    ask(out);
}

static void run_client(void)
{
    set_format(48000, 2);
    request(PREPARE, "");
    request(START, "");
    request(WRITE, "\x80\x98\xb0\xc6\xda\xea\xf5\xfd");
    request(PAUSE, "");
    request(POSITION, "");
#ifdef TRIGGER
    set_format(44100, 2);
    request(RESUME, "");
    request(WRITE, "\x80");
#endif
    request(STOP, "");
}
#endif
