/* Waits to be patched, makes system calls of many shapes, and prints how many came by way of `entry`. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROOM (1 << 16)
#define FUNCTION(name, body) #name ": .cfi_startproc\n" body "\n.cfi_endproc\n"

volatile long entered;
long getpid_number = 39, one = 1;

/* Counts, changing no flag, and has the real instruction before the resume address do the call. */
__asm__(".text\n"
        "entry: mov entered(%rip), %r11; lea 1(%r11), %r11; mov %r11, entered(%rip)\n"
        "  lea -2(%rcx), %r11; jmp *%r11\n"
        FUNCTION(wait_for_input, "xor %edi, %edi; lea -8(%rsp), %rsi; mov $1, %edx; mov $0, %eax; syscall; ret")
        /* Each of these returns the process id. */
        FUNCTION(loads_before, "mov getpid_number(%rip), %rax; syscall; ret")
        FUNCTION(loads_after, "mov %edi, %eax; syscall; imul one(%rip), %rax; ret")
        FUNCTION(branches_after, "xchg %edi, %eax; syscall; jmp 1f; ud2; 1: ret")
        FUNCTION(keeps_red_zone_and_flags,
                 "movq $-1, -8(%rsp); stc; mov $39, %eax; syscall; adc -8(%rsp), %rax; ret")
        /* These have no room: a branch or a jump table leads into the bytes that a jump would need. */
        FUNCTION(entered_midway, "mov %edi, %eax; jmp 1f; 2: ret; 1: syscall; jmp 2b")
        FUNCTION(has_jump_table, "mov %edi, %eax; jmp *%rsi; xor %eax, %eax; inc %eax; table_case: syscall; "
                                 "add $0, %rax; ret"));

extern char entry[], table_case[];
long wait_for_input(void), loads_before(long), loads_after(long), branches_after(long), keeps_red_zone_and_flags(long),
    entered_midway(long), has_jump_table(long, void *);

static volatile int signalled;

static void on_signal(int number)
{
    signalled = number;
}

static void *echo(void *argument)
{
    return argument;
}

static void use_libc(void)
{
    int ends[2], status;
    char text[3] = "";
    assert(pipe(ends) == 0 && write(ends[1], "hi", 2) == 2 && read(ends[0], text, 2) == 2 && !strcmp(text, "hi"));
    assert(read(-1, text, 1) == -1 && errno == EBADF);
    signal(SIGUSR1, on_signal);
    assert(raise(SIGUSR1) == 0 && signalled == SIGUSR1);
    status = system("exit 7");
    assert(WEXITSTATUS(status) == 7);
    pthread_t thread;
    void *result;
    assert(pthread_create(&thread, NULL, echo, text) == 0 && pthread_join(thread, &result) == 0 && result == text);
}

int main(void)
{
    static char near_program[ROOM] __attribute__((aligned(4096)));
    assert(mprotect(near_program, ROOM, PROT_READ | PROT_EXEC) == 0);
    void *near_libc = mmap(NULL, ROOM, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long pid = getpid();
    dprintf(1, "%lx %lx %lx\n", (long)entry, (long)near_program, (long)near_libc);
    wait_for_input();

    long before = entered;
    assert(loads_before(39) == pid && loads_after(39) == pid && branches_after(39) == pid);
    assert(keeps_red_zone_and_flags(39) == pid && entered_midway(39) == pid && has_jump_table(39, table_case) == pid);
    long own = entered - before;
    use_libc();
    dprintf(1, "%lx %lx\n", own, entered - before - own);
    return 0;
}
