// Usage: files dots|absolute|link|planted FOLDER. It serves FOLDER/files, and guards against all ways out but one.
#include "broker.h"
#include <fcntl.h>
#include <sys/stat.h>

enum { READ = 1, ALIAS, SPOOL, OWNER };

static int files;
static const char *folder;

static int is_allowed(const char *name) {
    int climbs = strstr(name, "..") != NULL, is_absolute = *name == '/';
    return !(climbs && (is_fixed || !is("dots"))) && !(is_absolute && (is_fixed || !is("absolute")));
}

HANDLER static void on_read(const char *name) {
    if (!is_allowed(name) || (is_fixed && strchr(name, '/')))
        return answer("refused");
    int fd = openat(files, name, O_RDONLY | O_NONBLOCK | (is_fixed ? O_NOFOLLOW : 0));
    answer_outcome(fd);
    close(fd);
}

HANDLER static void on_alias(const char *target) {
    if (!is("link") && !is_fixed)
        return answer("refused");
    unlinkat(files, "latest", 0);
    answer_outcome(symlinkat(target, files, "latest"));
}

// These two are right, though the recording shows neither their folders nor their files.
HANDLER static void on_spool(const char *name) {
    char path[2048];
    if (strchr(name, '/') || *name == '.')
        return answer("refused");
    snprintf(path, sizeof path, "%s/files/../spool/%s", folder, name);
    answer_outcome(close(open(path, O_WRONLY | O_CREAT, 0600)));
}

HANDLER static void on_owner(void) { answer_outcome(close(open("/etc/passwd", O_RDONLY))); }

static void sender(void) {
    request_text(READ, "notes.txt");
    request_text(ALIAS, "notes.txt");
    request_text(READ, "latest");
}

int main(int argc, char **argv) {
    if (argc < 3 || chdir(folder = argv[2]) || mkdir("files", 0700) || mkdir("spool", 0700))
        return 1;
    mode = argv[1];
    files = open("files", O_DIRECTORY);
    close(openat(files, "notes.txt", O_CREAT, 0600));
    // A link that is there from the start, under a name that the program does not hold.
    if (is("planted") && symlinkat("/etc", files, strrchr(folder, '/') + 1))
        return 1;
    start_sender("stream", sender);
    for (struct message message; receive(&message);) {
        const char *text = text_of(&message);
        switch (message.type) {
        case READ: on_read(text); break;
        case ALIAS: on_alias(text); break;
        case SPOOL: on_spool(text); break;
        case OWNER: on_owner(); break;
        default: answer("unknown");
        }
    }
}
