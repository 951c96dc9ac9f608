/* Makes thumbnails on a worker thread, which also answers. Big-endian: a 16-bit length of the whole, a 16-bit
 * serial, a type byte, a body. */
#define WORKER
#include "suite.h"

enum { THUMBNAIL = 1, VERSION };
enum { OK, MALFORMED, BUSY };
enum { MAX_SIDE = 64 };

struct job {
    uint16_t serial, rotation;
    uint8_t width, height;
    uint8_t *rows[MAX_SIDE];
    uint8_t pixels[];
};

static struct writer *begin(uint16_t serial, uint8_t type, size_t body_size)
{
    struct writer *out = new_message();
    put_be16(out, 5 + body_size);
    put_be16(out, serial);
    put_u8(out, type);
    return out;
}

HANDLER uint8_t rotated_pixel(const struct job *job, unsigned x, unsigned y)
{
    switch (job->rotation) {
    case 90: return job->rows[job->height - 1 - x][y];
    case 180: return job->rows[job->height - 1 - y][job->width - 1 - x];
    /* BUG: x and y are swapped, which a square picture survives. */
    case 270: return job->rows[y][job->width - 1 - x % job->width];
    default: return job->rows[y][x];
    }
}

static void do_job(void *queued)
{
    struct job *job = queued;
    unsigned is_turned = job->rotation % 180;
    unsigned width = is_turned ? job->height : job->width, height = is_turned ? job->width : job->height;
    struct writer *out = begin(job->serial, OK, (width + 1) / 2 * ((height + 1) / 2));
    for (unsigned y = 0; y < height; y += 2)
        for (unsigned x = 0; x < width; x += 2)
            put_u8(out, rotated_pixel(job, x, y));
    free(job);
    send_reply(0, out);
}

HANDLER int on_thumbnail(uint16_t serial, struct reader *in)
{
    uint8_t width = get_u8(in), height = get_u8(in);
    uint16_t rotation = get_be16(in);
    if (in->failed || !width || !height || width > MAX_SIDE || height > MAX_SIDE || in->left != width * height)
        return MALFORMED;
    if (rotation >= 360 || rotation % 90)
        return MALFORMED;
    struct job *job = malloc(sizeof *job + in->left);
    *job = (struct job){serial, rotation, width, height};
    memcpy(job->pixels, in->data, in->left);
    for (int y = 0; y < height; y++)
        job->rows[y] = job->pixels + y * width;
    if (queue_job(job))
        return OK;
    free(job);
    return BUSY;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    if (available < 2)
        return 0;
    size_t size = get_be16(&(struct reader){data, 2});
    return size < 5 ? SIZE_MAX : size;
}

static void on_message(int peer, struct reader in)
{
    get_be16(&in);
    uint16_t serial = get_be16(&in);
    uint8_t type = get_u8(&in);
    int status = type == THUMBNAIL ? on_thumbnail(serial, &in) : type == VERSION ? OK : MALFORMED;
    if (type != THUMBNAIL || status != OK)
        send_reply(peer, begin(serial, status, 0));
}

static void on_hang_up(int peer)
{
    wait_for_worker();
}

#ifndef AFL_HARNESS
static void thumbnail(uint16_t serial, uint8_t width, uint8_t height, uint16_t rotation)
{
    struct writer *out = begin(serial, THUMBNAIL, 4 + width * height);
    put_u8(out, width);
    put_u8(out, height);
    put_be16(out, rotation);
    for (int pixel = 0; pixel < width * height; pixel++)
        put_u8(out, 40 + 7 * pixel);
    ask(out);
}

static void run_client(void)
{
    ask(begin(1, VERSION, 0));
    thumbnail(2, 4, 4, 0);
    thumbnail(3, 6, 3, 90);
#ifdef TRIGGER
    thumbnail(4, 6, 3, 270);
#endif
}
#endif
