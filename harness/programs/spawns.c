// A receiver whose handlers start processes, or end the sender.
#include "talk.h"
#include <signal.h>
#include <sys/wait.h>

HANDLER void crash_in_child(void) {
    *(volatile int *)8 = 1;
}

int main(void) {
    start_sender("stream", say_hello);
    for (struct message message; receive(&message);) {
        int status = 0;
        if (says(&message, "system")) {
            status = system("exit 9");
        } else if (says(&message, "missing") || says(&message, "crash")) {
            if (fork() == 0) {
                says(&message, "crash") ? crash_in_child() : (void)execl("/no/such/program", "program", NULL);
                _exit(errno);
            }
            wait(&status);
        } else if (says(&message, "dismiss")) {
            signal(SIGTERM, SIG_IGN);
            kill(0, SIGTERM);
            wait(NULL);
            return 3;
        }
        answer("status %d", WEXITSTATUS(status));
    }
}
