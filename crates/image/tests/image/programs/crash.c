/* Crashes as its argument says, prints registers to unwind from, and waits. */
#define _GNU_SOURCE
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define OUT_OF_LINE __attribute__((noipa))

static int *volatile nowhere;
static void (*volatile nothing)(void);
static volatile int returned;

static void print(const ucontext_t *context)
{
    const greg_t *saved = context->uc_mcontext.gregs;
    dprintf(1, "%llx %llx %llx ", saved[REG_RIP], saved[REG_RSP], saved[REG_RBP]);
}

/* First the registers of the fault, then the handler's own. */
static void on_signal(int number, siginfo_t *info, void *fault)
{
    ucontext_t here;
    getcontext(&here);
    print(fault);
    print(&here);
    dprintf(1, "\n");
    for (;;)
        pause();
}

static inline __attribute__((always_inline)) void store(void)
{
    *nowhere = 1; /* the faulting line */
}

OUT_OF_LINE static void recurse(void)
{
    if (!returned)
        recurse();
    returned++;
}

OUT_OF_LINE static void handle(const char *how)
{
    if (!strcmp(how, "store"))
        store();
    if (!strcmp(how, "call"))
        nothing();
    if (!strcmp(how, "recurse"))
        recurse();
    assert(strcmp(how, "assert"));
    returned++;
}

OUT_OF_LINE static void dispatch(const char *how)
{
    handle(how);
    returned++;
}

int main(int argc, char **argv)
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGABRT, &action, NULL);
    close(2); /* for the assertion's message */
    dispatch(argv[1]);
    return returned;
}
