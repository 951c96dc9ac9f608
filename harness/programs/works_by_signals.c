// A receiver that needs two faults for each message, as a virtual machine might: a page that its
// SIGSEGV handler opens, and an instruction that its SIGILL handler carries out.
#include "framed.h"
#include <signal.h>
#include <sys/mman.h>

static volatile uint64_t *page;

static void on_segv(int number, siginfo_t *info, void *context) {
    if (info->si_addr == page)
        mprotect((void *)page, 4096, PROT_READ | PROT_WRITE);
    else
        signal(number, SIG_DFL);
}

static void on_illegal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RAX] = *page;
    registers[REG_RIP] += 2;
}

HANDLER static uint64_t load(void) {
    uint64_t value = 0;
    __asm__ volatile("ud2" : "+a"(value) : : "memory");
    return value;
}

int main(void) {
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_illegal, .sa_flags = SA_SIGINFO}, NULL);
    start_sender("stream", send_sizes);
    for (struct message message; receive(&message);) {
        *page = word_at(&message, 0);
        check_size(load());
        mprotect((void *)page, 4096, PROT_NONE);
        transmit(0, "resized", 7);
    }
}
