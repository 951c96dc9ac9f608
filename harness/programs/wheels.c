// A lock with four wheels, for wheels_host.c. One branch serves them all, and a table decides it, so only its hit
// count tells that another wheel is right.
#include <stdlib.h>

static const unsigned char is_right[4][16] = {{[0xa] = 1}, {[0x3] = 1}, {[0xe] = 1}, {[0x7] = 1}};
static volatile int wheels = 4, clicks;

__attribute__((noinline)) static void click(void) { clicks++; }

void try_wheels(const unsigned char *positions) {
    clicks = 0;
    for (int wheel = 0; wheel < wheels; wheel++)
        if (is_right[wheel % 4][positions[wheel] % 16])
            click();
    if (clicks == wheels)
        abort();
}
