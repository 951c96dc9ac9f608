/* What a sender can do besides writing bytes. In an AFL++ input it is one byte before each message, for the
 * brokers that need it. Zero is always the ordinary thing. */
#ifndef SUITE_STEPS_H
#define SUITE_STEPS_H

#if defined DESCRIPTORS || defined TIMER || defined LISTENS || defined OVERLAPS
#define HAS_STEPS
#endif

/* TIMER: the byte is the number of seconds that pass before the message. */

/* LISTENS: the low bits choose the connection, which is opened when it is first used. */
enum { HANG_UP_AFTER = 0x80 };

/* OVERLAPS: how long the sender waits after the message. */
enum { UNTIL_IDLE, NOT_AT_ALL, UNTIL_WORKER_REPLIES, WAITS };

#ifdef DESCRIPTORS
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

/* The low two bits are the kind of descriptor, and the rest is the size of a memfd in KiB. */
enum { NO_DESCRIPTOR, MEMFD, PIPE, EVENTFD, KINDS };

static int make_descriptor(uint8_t step)
{
    int ends[2], file = -1;
    switch (step % KINDS) {
    case MEMFD:
        file = memfd_create("pool", MFD_ALLOW_SEALING);
        if (ftruncate(file, step / KINDS * 1024) < 0)
            exit(1);
        break;
    case PIPE:
        if (pipe(ends) < 0)
            exit(1);
        close(ends[1]);
        file = ends[0];
        break;
    case EVENTFD:
        file = eventfd(0, 0);
    }
    return file;
}
#endif

#endif
