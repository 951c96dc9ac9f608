/* What a broker of the suite provides, and what it is given. README.md lists the builds.
 *
 * Before including this, a broker defines those that apply:
 *   PACKETS       its socket keeps message boundaries
 *   DESCRIPTORS   a message may carry a descriptor
 *   TIMER         it sets a timer
 *   LISTENS       it accepts several connections
 *   WORKER        it has a worker thread
 *   OVERLAPS      a message may arrive while that thread is busy
 */
#ifndef SUITE_H
#define SUITE_H

#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "wire.h"

/* Not inlined, so that a stack names the handler with every compiler. */
#define HANDLER static __attribute__((noinline))

enum { MAX_MESSAGE = 16384, MAX_PEERS = 4 };

/* The size of the message that starts here, which may be more than `available`; 0 if that is not known yet.
 * Replies are framed in the same way. A peer is dropped when the size is above MAX_MESSAGE. */
#ifndef PACKETS
static size_t message_size(const uint8_t *data, size_t available);
#endif
static void on_message(int peer, struct reader message);
/* With the last peer gone, the broker is as it was at its start. */
static void on_hang_up(int peer);

static void send_reply(int peer, const struct writer *reply);

#ifdef DESCRIPTORS
/* The oldest descriptor that has arrived and not been taken, or -1. */
static int take_descriptor(void);
#endif

#ifdef TIMER
static void on_timer(void);
static uint64_t now_ms(void);
/* Calls on_timer at that time; 0 is never. */
static void set_timer(uint64_t deadline_ms);
#endif

#ifdef WORKER
#include "worker.h"
#endif

#include "steps.h"

#ifdef AFL_HARNESS
#include "afl.h"
#else
#include "client.h"
#include "server.h"
#endif

#endif
