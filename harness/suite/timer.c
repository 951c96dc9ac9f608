/* Grants leases that run out. Records of 12 bytes, big-endian: type, lease, seconds. */
#define TIMER
#include "suite.h"

enum { ACQUIRE = 1, RENEW, QUERY, RELEASE };
enum { OK, MALFORMED, NO_LEASE, FULL };
enum { LEASES = 8, MIN_SECONDS = 2, MAX_SECONDS = 3600 };

struct grant {
    uint64_t deadline_ms;
    uint32_t renewals;
};

/* A lease that has run out stays taken, so that its number is not given to another. */
static struct lease {
    int is_taken;
    struct grant *grant;
} leases[LEASES];

static void arm_timer(void)
{
    uint64_t first = 0;
    for (struct lease *lease = leases; lease < leases + LEASES; lease++)
        if (lease->grant && (!first || lease->grant->deadline_ms < first))
            first = lease->grant->deadline_ms;
    set_timer(first);
}

static void on_timer(void)
{
    uint64_t now = now_ms();
    for (struct lease *lease = leases; lease < leases + LEASES; lease++) {
        if (lease->grant && lease->grant->deadline_ms <= now) {
            free(lease->grant);
            lease->grant = NULL;
        }
    }
    arm_timer();
}

HANDLER int on_acquire(uint32_t *number, uint32_t seconds)
{
    for (*number = 1; *number <= LEASES; ++*number) {
        struct lease *lease = &leases[*number - 1];
        if (!lease->is_taken) {
            *lease = (struct lease){1, malloc(sizeof *lease->grant)};
            *lease->grant = (struct grant){now_ms() + 1000 * seconds};
            arm_timer();
            return OK;
        }
    }
    return FULL;
}

HANDLER int on_renew(struct lease *lease, uint32_t seconds)
{
    /* BUG: it may have run out. */
    lease->grant->renewals++;
    lease->grant->deadline_ms = now_ms() + 1000 * seconds;
    arm_timer();
    return OK;
}

static void release(struct lease *lease)
{
    free(lease->grant);
    *lease = (struct lease){0};
}

static size_t message_size(const uint8_t *data, size_t available)
{
    return 12;
}

static struct writer *record(uint32_t type, uint32_t lease, uint32_t seconds)
{
    struct writer *out = new_message();
    put_be32(out, type);
    put_be32(out, lease);
    put_be32(out, seconds);
    return out;
}

static int obey(uint32_t type, uint32_t *number, uint32_t seconds)
{
    if ((type == ACQUIRE || type == RENEW) && (seconds < MIN_SECONDS || seconds > MAX_SECONDS))
        return MALFORMED;
    if (type == ACQUIRE)
        return on_acquire(number, seconds);
    if (*number < 1 || *number > LEASES || !leases[*number - 1].is_taken)
        return NO_LEASE;
    struct lease *lease = &leases[*number - 1];
    switch (type) {
    case RENEW: return on_renew(lease, seconds);
    case QUERY: return lease->grant ? OK : NO_LEASE;
    case RELEASE: release(lease), arm_timer(); return OK;
    default: return MALFORMED;
    }
}

static void on_message(int peer, struct reader in)
{
    uint32_t type = get_be32(&in), number = get_be32(&in), seconds = get_be32(&in);
    int status = obey(type, &number, seconds);
    send_reply(peer, record(status, number, seconds));
}

static void on_hang_up(int peer)
{
    for (struct lease *lease = leases; lease < leases + LEASES; lease++)
        release(lease);
    set_timer(0);
}

#ifndef AFL_HARNESS
static uint32_t acquire(uint32_t seconds)
{
    struct reader reply = ask(record(ACQUIRE, 0, seconds));
    get_be32(&reply);
    return get_be32(&reply);
}

static void run_client(void)
{
    uint32_t lease = acquire(120);
    ask(record(QUERY, lease, 0));
    ask(record(RENEW, lease, 120));
    ask(record(RELEASE, lease, 0));
#ifdef TRIGGER
    lease = acquire(MIN_SECONDS);
    next_step = MIN_SECONDS + 1;
    ask(record(RENEW, lease, 120));
#endif
}
#endif
