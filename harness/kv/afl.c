/* The broker's handlers under AFL++, built by afl-clang-fast; -DPERSISTENT picks persistent mode.
 *
 *   afl --seed                       prints the client's requests, as a first input
 *   afl MIB_OF_EXTRA_HEAP COUNTS     is the target; COUNTS is a file that it keeps `struct counts` in
 *
 * An input is the stream that the broker would read. It arrives in shared memory and replies go
 * nowhere, so a run makes no system call of its own.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"
#include "handlers.h"

__AFL_FUZZ_INIT();

struct counts {
    uint64_t runs, messages;
};

static void exchange(const struct message *request, struct message *reply)
{
    fwrite(request, sizeof request->header + request->header.length, 1, stdout);
    handle_request(request->header, request->body, reply);
}

static void play(struct bytes in, struct counts *counts)
{
    static struct message reply;
    struct header header;
    counts->runs++;
    while (take(&in, &header, sizeof header) && header.length <= MAX_BODY && header.length <= in.length) {
        counts->messages++;
        handle_request(header, in.data, &reply);
        in.data += header.length;
        in.length -= header.length;
    }
    end_session();
}

static struct counts *map_counts(const char *path)
{
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof(struct counts)) < 0)
        return MAP_FAILED;
    return mmap(NULL, sizeof(struct counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int argc, char **argv)
{
    if (argc == 2 && !strcmp(argv[1], "--seed")) {
        run_client();
        return 0;
    }
    struct counts *counts = argc == 3 ? map_counts(argv[2]) : MAP_FAILED;
    if (counts == MAP_FAILED) {
        fputs("usage: afl --seed | afl MIB_OF_EXTRA_HEAP COUNTS (a file that can be written)\n", stderr);
        return 2;
    }
    grow_heap(strtoul(argv[1], NULL, 10));

    __AFL_INIT();
    const uint8_t *input = __AFL_FUZZ_TESTCASE_BUF;
#ifdef PERSISTENT
    while (__AFL_LOOP(100000))
#endif
        play((struct bytes){input, __AFL_FUZZ_TESTCASE_LEN}, counts);
    _exit(0);
}
