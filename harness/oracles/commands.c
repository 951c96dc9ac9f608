// Usage: commands bare|quoted|program. It shows notices through a shell, and starts viewers by name.
#include "broker.h"
#include <sys/wait.h>

enum { NOTIFY = 1, VIEW };

// As one word, whatever it holds.
static void quote(char *out, const char *text) {
    for (*out++ = '\''; *text; text++)
        out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);
    strcpy(out, "'");
}

HANDLER static void on_notify(const char *title) {
    static char word[4200], line[4300];
    if (is_fixed || is("program"))
        quote(word, title);
    else
        snprintf(word, sizeof word, is("quoted") ? "'%s'" : "%s", title);
    snprintf(line, sizeof line, "echo %s | cat >/dev/null; true", word);
    answer_outcome(system(line));
}

HANDLER static void on_view(const char *viewer) {
    if ((is_fixed || !is("program")) && strcmp(viewer, "true") && strcmp(viewer, "false"))
        return answer("refused");
    if (fork() == 0) {
        execlp(viewer, viewer, NULL);
        _exit(1);
    }
    answer_outcome(wait(NULL));
}

static void sender(void) {
    request_text(NOTIFY, "download finished");
    request_text(VIEW, "true");
    request_text(NOTIFY, "battery low");
}

int main(int argc, char **argv) {
    mode = argc > 1 ? argv[1] : "bare";
    start_sender("stream", sender);
    for (struct message message; receive(&message);) {
        if (message.type == NOTIFY)
            on_notify(text_of(&message));
        else if (message.type == VIEW)
            on_view(text_of(&message));
        else
            answer("unknown");
    }
}
