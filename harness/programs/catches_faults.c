// A receiver with a handler for SIGSEGV. A message says what the handler is to do about a fault.
#include "talk.h"
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

static struct message order;
static sigjmp_buf escape;
static volatile char *page;

static void on_fault(int number) {
    if (says(&order, "mend"))
        mprotect((void *)page, 4096, PROT_WRITE);
    else if (says(&order, "jump"))
        siglongjmp(escape, 1);
    else if (says(&order, "exit"))
        _exit(0);
    else if (says(&order, "abort"))
        abort();
    else if (signal(number, SIG_DFL) != SIG_ERR)
        raise(number);
}

HANDLER void touch_page(void) {
    *page = 1;
}

int main(void) {
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    start_sender("stream", say_hello);
    while (receive(&order)) {
        if (order.type != 0 && !sigsetjmp(escape, 1))
            touch_page();
        mprotect((void *)page, 4096, PROT_NONE);
        answer("survived");
        if (order.type == 2)
            return 7;
    }
}
