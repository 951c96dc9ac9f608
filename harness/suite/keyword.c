/* A print spooler. Lines of text: a verb and its arguments, between spaces. */
#include "suite.h"

enum { MAX_PRINT_JOBS = 8 };

struct job {
    struct job *next;
    char title[32];
};

static struct job *waiting, *withheld;
static int job_count, is_duplex, is_colour;

static void drop_first(struct job **list)
{
    struct job *job = *list;
    *list = job->next;
    free(job);
    job_count--;
}

HANDLER const char *on_submit(const char *title, const char *option)
{
    if (job_count == MAX_PRINT_JOBS)
        return "ERR full";
    struct job **list = !strcmp(option, "hold") ? &withheld : &waiting, *job = calloc(1, sizeof *job);
    snprintf(job->title, sizeof job->title, "%s", title);
    job->next = *list;
    *list = job;
    job_count++;
    return "OK queued";
}

HANDLER const char *on_set(const char *name, const char *value)
{
    int *setting = !strcmp(name, "duplex") ? &is_duplex : !strcmp(name, "colour") ? &is_colour : NULL;
    if (!setting)
        return "ERR no such setting";
    *setting = !strcmp(value, "on");
    return "OK";
}

HANDLER const char *on_cancel(const char *which)
{
    if (!strcmp(which, "newest")) {
        if (!waiting)
            return "ERR no job";
        drop_first(&waiting);
    } else if (!strcmp(which, "everything")) {
        while (waiting)
            drop_first(&waiting);
    } else if (!strcmp(which, "quarantined")) {
        /* BUG: the list may be empty. */
        struct job *job = withheld;
        withheld = job->next;
        free(job);
        job_count--;
    } else {
        return "ERR no such selection";
    }
    return "OK cancelled";
}

static size_t message_size(const uint8_t *data, size_t available)
{
    const uint8_t *end = memchr(data, '\n', available);
    return end ? end - data + 1 : 0;
}

static struct writer *line(const char *text)
{
    struct writer *out = new_message();
    put_bytes(out, text, strlen(text));
    put_u8(out, '\n');
    return out;
}

static const char *obey(char *rest)
{
    const char *words[3];
    for (int index = 0; index < 3; index++)
        words[index] = rest ? strsep(&rest, " ") : "";
    if (!strcmp(words[0], "SUBMIT"))
        return on_submit(words[1], words[2]);
    if (!strcmp(words[0], "SET"))
        return on_set(words[1], words[2]);
    if (!strcmp(words[0], "CANCEL"))
        return on_cancel(words[1]);
    if (!strcmp(words[0], "STATUS"))
        return waiting ? waiting->title : "OK idle";
    return "ERR no such verb";
}

static void on_message(int peer, struct reader in)
{
    char text[128] = {0};
    if (in.left <= sizeof text)
        memcpy(text, in.data, in.left - 1);
    send_reply(peer, line(obey(text)));
}

static void on_hang_up(int peer)
{
    while (waiting)
        drop_first(&waiting);
    while (withheld)
        drop_first(&withheld);
    is_duplex = is_colour = 0;
}

#ifndef AFL_HARNESS
static void run_client(void)
{
    ask(line("SET duplex on"));
    ask(line("SUBMIT report.pdf"));
    ask(line("SUBMIT notes.txt"));
    ask(line("STATUS"));
    ask(line("CANCEL newest"));
#ifdef TRIGGER
    ask(line("CANCEL quarantined"));
#endif
}
#endif
