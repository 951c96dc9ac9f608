/* Saves its child's draft on a worker thread, which reports its progress. A type letter, a big-endian 32-bit
 * length that counts itself and the body, the body. */
#define WORKER
#define OVERLAPS
#include "suite.h"

enum { EDIT = 'E', SAVE = 'S', DISCARD = 'D' };
enum { OK = 'k', REFUSED = 'r', PROGRESS = 'p', SAVED = 's' };
enum { MAX_DRAFT = 1024, BLOCK = 16 };

struct draft {
    size_t size;
    uint8_t text[MAX_DRAFT];
};

static pthread_mutex_t draft_lock = PTHREAD_MUTEX_INITIALIZER;
static struct draft *draft;
static uint8_t disk[MAX_DRAFT];

static struct writer *packet(uint8_t type, const void *body, size_t size)
{
    struct writer *out = new_message();
    put_u8(out, type);
    put_be32(out, 4 + size);
    put_bytes(out, body, size);
    return out;
}

HANDLER int save_draft(void)
{
    pthread_mutex_lock(&draft_lock);
    int exists = draft != NULL;
    /* BUG: the draft may be discarded while the lock is dropped. */
    for (size_t done = 0; exists && done < draft->size; done += BLOCK) {
        memcpy(disk + done, draft->text + done, BLOCK);
        pthread_mutex_unlock(&draft_lock);
        send_reply(0, packet(PROGRESS, &(uint8_t){done / BLOCK}, 1));
        pthread_mutex_lock(&draft_lock);
    }
    pthread_mutex_unlock(&draft_lock);
    return exists;
}

static void do_job(void *unused)
{
    int is_saved = save_draft();
    send_reply(0, packet(is_saved ? SAVED : REFUSED, disk, is_saved));
}

HANDLER int on_edit(struct reader *in)
{
    pthread_mutex_lock(&draft_lock);
    if (!draft)
        draft = calloc(1, sizeof *draft);
    int fits = in->left <= MAX_DRAFT - draft->size;
    if (fits) {
        memcpy(draft->text + draft->size, in->data, in->left);
        draft->size += in->left;
    }
    pthread_mutex_unlock(&draft_lock);
    return fits ? OK : REFUSED;
}

HANDLER int on_discard(void)
{
    pthread_mutex_lock(&draft_lock);
    free(draft);
    draft = NULL;
    pthread_mutex_unlock(&draft_lock);
    return OK;
}

static size_t message_size(const uint8_t *data, size_t available)
{
    if (available < 5)
        return 0;
    size_t size = get_be32(&(struct reader){data + 1, 4});
    return size < 4 ? SIZE_MAX : 1 + size;
}

static void on_message(int peer, struct reader in)
{
    uint8_t type = get_u8(&in);
    get_be32(&in);
    if (type == SAVE && queue_job(NULL))
        return;
    send_reply(peer, packet(type == EDIT ? on_edit(&in) : type == DISCARD ? on_discard() : REFUSED, "", 0));
}

static void on_hang_up(int peer)
{
    wait_for_worker();
    on_discard();
}

#ifndef AFL_HARNESS
static void edit(const char *text)
{
    ask(packet(EDIT, text, strlen(text)));
}

static void run_client(void)
{
    edit("Dear Ada, ");
    edit("thank you for the notes.");
    tell(packet(SAVE, "", 0));
    while (hear().data[0] == PROGRESS) {}
    ask(packet(DISCARD, "", 0));
#ifdef TRIGGER
    static char page[MAX_DRAFT];
    for (int attempt = 0; attempt < 100000; attempt++) {
        edit(memset(page, 'x', sizeof page - 1));
        next_step = UNTIL_WORKER_REPLIES;
        ask(packet(SAVE, "", 0));
        tell(packet(DISCARD, "", 0));
        for (int answers = 0; answers < 2;)
            answers += hear().data[0] != PROGRESS;
    }
#endif
}
#endif
