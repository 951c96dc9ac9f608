// Gives each message's type to try_wheels. With no arguments that is linked in. Otherwise it comes from a library:
//   early LIBRARY   loaded before the first message
//   late LIBRARY    loaded at the first message
//   brief LIBRARY   loaded and unloaded for each message
//
// -DCALLBACK=BODY adds the callback of gcc's trace-pc, as a user's own runtime would.
// -DIDLE_COUNTERS=N adds inline counters that nothing hits, as in a large program.
#include "framed.h"
#include <dlfcn.h>

__attribute__((weak)) void try_wheels(const unsigned char *positions);

#ifdef CALLBACK
volatile long calls[4];
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc(void) { CALLBACK; }
#endif

#ifdef IDLE_COUNTERS
__attribute__((section("__sancov_cntrs"), used)) unsigned char idle_counters[IDLE_COUNTERS];
#endif

static void sender(void) {
    request(0x30303030, "", 0);
    request(0x31313131, "one", 3);
    request(0x34343434, "and two", 7);
}

int main(int argc, char **argv) {
    const char *when = argc == 3 ? argv[1] : "";
    void *library = !strcmp(when, "early") ? dlopen(argv[2], RTLD_NOW) : NULL;
    start_sender("stream", sender);
    for (struct message message; receive(&message);) {
        if (*when && !library && !(library = dlopen(argv[2], RTLD_LAZY)))
            return 1;
        void (*try)(const unsigned char *) = library ? dlsym(library, "try_wheels") : (void *)try_wheels;
        try((const unsigned char *)&message.type);
        if (!strcmp(when, "brief"))
            dlclose(library), library = NULL;
        transmit(0, "", 0);
    }
    return 0;
}
