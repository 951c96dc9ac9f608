// Usage: compares HOW. A crash lies behind one comparison of the kind that HOW names, which chance would not pass.
#include "framed.h"
#include <endian.h>
#include <strings.h>

enum { NUMBER = 1, TEXT, STEP };

static const char *how;
static int is(const char *name) { return !strcmp(how, name); }

HANDLER static void crash(void) { check_size(2000); }

HANDLER static uint64_t mix(uint64_t value) {
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

HANDLER static uint64_t digest(const unsigned char *bytes, size_t size) {
    uint64_t state = 1;
    while (size--)
        state = mix(state + *bytes++);
    return state;
}

HANDLER static void on_case(uint32_t code) {
    static volatile int sink;
    switch (code) {
    case 0x5eed1000: sink += 3; break;
    case 0x5eed1001: sink *= 5; break;
    case 0x5eed1002: sink ^= 7; break;
    case 0x5eed1004: sink <<= 1; break;
    case 0x5eed1007: sink -= 9; break;
    case 0x5eed1009: crash(); break;
    case 0x5eed100c: sink /= 3; break;
    }
}

HANDLER static void on_number(const struct message *message) {
    static uint64_t stored;
    uint64_t first = word_at(message, 0), second = word_at(message, 1);
    if (is("little") && first == mix(1))
        crash();
    if (is("big") && be32toh(first) == 0xc0ffee42)
        crash();
    if (is("range") && (uint32_t)second >= 0x71234560 && (uint32_t)second < 0x71234570)
        crash();
    if (is("switch"))
        on_case(first);
    if (is("halves") && ((first ^ 0x1122334455667788) | (second ^ 0x0fedcba987654321)) == 0)
        crash();
    if (is("stored") && stored == mix(2))
        crash();
    if (is("sum") && word_at(message, 2) == digest(message->body, 16) && first == mix(3) && second == mix(4))
        crash();
    if (is("size") && message->length == 777)
        crash();
    stored = second;
}

HANDLER static void on_text(const struct message *message) {
    const char *text = (const char *)message->body;
    char secret[17];
    snprintf(secret, sizeof secret, "%016llx", (unsigned long long)mix(5));
    if (is("strcmp") && !strcmp(text, secret))
        crash();
    if (is("case") && !strcasecmp(text, secret))
        crash();
    if (is("memcmp") && !memcmp(text + 2, secret, 16))
        crash();
    if (is("decimal") && strtoull(text + 6, NULL, 10) == 918273645546)
        crash();
    for (int at = 0; is("loop") && ((volatile char *)secret)[at] == text[at]; at++)
        if (at == 15)
            crash();
    // The first word is in the binary. The second, "xyzzy plugh", is only in a user's dictionary.
    if (is("hashed") && digest(message->body, strnlen(text, 64)) == digest((const unsigned char *)"abracadabra", 11))
        crash();
    if (is("given") && digest(message->body, strnlen(text, 64)) == 0x3abd525c7c11f59e)
        crash();
}

// Fifty messages, each with the next of a series of numbers. Every reply is the same.
HANDLER static void on_step(const struct message *message) {
    static uint64_t stage;
    stage = word_at(message, 0) == mix(stage + 100) ? stage + 1 : 0;
    if (is("ritual") && stage == 50)
        crash();
}

static void sender(void) {
    uint64_t numbers[3] = {1234, 5678};
    numbers[2] = digest((unsigned char *)numbers, 16);
    request(NUMBER, numbers, sizeof numbers);
    request(TEXT, "width 640 of the window", 24);
    request(NUMBER, numbers, sizeof numbers);
    request(STEP, &(uint64_t){mix(100)}, 8);
}

int main(int argc, char **argv) {
    how = argc > 1 ? argv[1] : "none";
    start_sender("stream", sender);
    for (struct message message; receive(&message); transmit(0, "", 0)) {
        message.body[sizeof message.body - 1] = 0;
        if (message.type == NUMBER)
            on_number(&message);
        if (message.type == TEXT)
            on_text(&message);
        if (message.type == STEP)
            on_step(&message);
    }
    return 0;
}
