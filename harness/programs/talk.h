// For receivers that are driven by hand-written sequences, and answer in text.
#include "framed.h"
#include <errno.h>
#include <stdarg.h>

// Type 0 is the sender's one message, which such a receiver ignores or answers harmlessly.
static inline void say_hello(void) {
    transmit(0, "hello", 5);
    for (struct message reply; receive(&reply);) {
    }
}

static inline __attribute__((format(printf, 1, 2))) void answer(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    transmit(0, text, strlen(text));
}

// Answers "done", or the name of the error.
static inline void answer_outcome(long result) {
    answer("%s", result < 0 ? strerrorname_np(errno) : "done");
}

static inline int says(const struct message *message, const char *word) {
    return !strcmp((const char *)message->body, word);
}
