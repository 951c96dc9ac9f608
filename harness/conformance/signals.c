// Signals: handlers, masks, queues, other stacks, interrupted calls and recovered faults.
#include "cases.h"
#include <setjmp.h>
#include <sys/signalfd.h>
#include <ucontext.h>

#define BIT(signal) (1UL << ((signal)-1))
#define MASK(how, bits) CALL(rt_sigprocmask, how, &(uint64_t){bits}, NULL, 8)
#define SS_AUTODISARM (1U << 31)

static uint64_t blocked(void) {
    uint64_t mask;
    RAW(rt_sigprocmask, SIG_BLOCK, NULL, &mask, 8);
    return mask;
}

static uint64_t pending(void) {
    uint64_t set;
    CALL(rt_sigpending, &set, 8);
    return set;
}

static void report(int signal, siginfo_t *info, void *context) {
    NOTE("  signal %d, code %d, from itself %d, value %d, mask %#lx, then %#lx", signal, info->si_code,
         info->si_pid == getpid(), info->si_int, blocked(), ((ucontext_t *)context)->uc_sigmask.__val[0]);
}

static void catch(int signal, void (*handler)(int, siginfo_t *, void *), int flags, uint64_t mask) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags,
            .sa_mask = {{mask}}}, NULL);
}

CASE(dispositions) {
    uint64_t action[4] = {(uint64_t)SIG_IGN, SA_RESTART | 0x400, 0, -1}, old[4];
    CALL(rt_sigaction, SIGUSR1, action, old, 8), BYTES(old, 32), CALL(rt_sigaction, SIGUSR1, NULL, old, 8);
    BYTES(old, 32);
    CALL(rt_sigaction, SIGKILL, action, NULL, 8), CALL(rt_sigaction, SIGKILL, NULL, old, 8);
    CALL(rt_sigaction, 0, NULL, old, 8);
    CALL(rt_sigaction, 65, NULL, old, 8), CALL(rt_sigaction, SIGUSR1, NULL, old, 4);
    CALL(rt_sigaction, SIGUSR1, BAD_ADDRESS, NULL, 8);
    raise(SIGUSR1), raise(SIGCHLD), raise(SIGWINCH);
    MASK(SIG_BLOCK, BIT(SIGUSR1)), raise(SIGUSR1), SHOW(pending()), signal(SIGUSR1, SIG_IGN), SHOW(pending());
    MASK(SIG_SETMASK, -1), SHOW(blocked()), MASK(9, 0), CALL(rt_sigprocmask, 9, NULL, old, 8);
    CALL(rt_sigprocmask, 0, NULL, old, 4);
    CALL(rt_sigpending, old, 9), MASK(SIG_SETMASK, 0);
}

CASE(ways_of_sending) {
    siginfo_t info = {.si_code = SI_QUEUE};
    pid_t pid = getpid();
    info.si_pid = pid, info.si_int = 42, catch(SIGUSR1, report, 0, BIT(SIGHUP));
    CALL(kill, pid, SIGUSR1), CALL(tkill, pid, SIGUSR1), CALL(tgkill, pid, pid, SIGUSR1);
    CALL(rt_sigqueueinfo, pid, SIGUSR1, &info), CALL(rt_tgsigqueueinfo, pid, pid, SIGUSR1, &info);
    CALL(pidfd_send_signal, CALL(pidfd_open, pid, 0), SIGUSR1, NULL, 0), CALL(pidfd_send_signal, 0, 0, NULL, 0);
    CALL(kill, pid, 0), CALL(kill, pid, 65), CALL(kill, pid, -1), CALL(tkill, 0, 0), CALL(tgkill, 0, pid, 0);
    CALL(rt_sigqueueinfo, pid, 0, NULL);
    IN_CHILD CALL(tgkill, getpid(), pid, 0), CALL(setpgid, 0, 0), CALL(kill, 0, SIGUSR1),
        CALL(kill, -getpid(), SIGTERM);
    catch(SIGUSR1, report, SA_NODEFER | SA_RESETHAND, 0), raise(SIGUSR1), SHOW(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
}

CASE(order_of_delivery) {
    int sent[] = {SIGRTMIN + 1, SIGRTMIN, SIGUSR2, SIGRTMIN + 1, SIGUSR2, SIGHUP, SIGRTMIN, SIGFPE};
    for (uint64_t others = 0, round = 0; round < 2; others = -1, round++) {
        MASK(SIG_SETMASK, -1);
        for (int index = 0; index < COUNT(sent); index++)
            catch(sent[index], report, 0, others), sigqueue(getpid(), sent[index], (union sigval){index});
        raise(SIGUSR2), SHOW(pending()), MASK(SIG_SETMASK, 0);
    }
}

CASE(waiting) {
    uint64_t wanted = BIT(SIGUSR1) | BIT(SIGUSR2);
    siginfo_t info;
    catch(SIGUSR1, report, SA_RESTART, 0), MASK(SIG_SETMASK, wanted), raise(SIGUSR1);
    CALL(rt_sigsuspend, &(uint64_t){BIT(SIGHUP)}, 8), SHOW(blocked()), CALL(rt_sigsuspend, &wanted, 4);
    CALL(rt_sigtimedwait, &wanted, &info, SECONDS(0), 8), CALL(rt_sigtimedwait, &wanted, &info, SECONDS(9), 8);
    kill(getpid(), SIGUSR2), CALL(rt_sigtimedwait, &wanted, &info, NULL, 8), SHOW(info.si_code);
    SHOW(info.si_uid == getuid());
    CALL(rt_sigtimedwait, &wanted, NULL, SECONDS(0), 4), CALL(rt_sigtimedwait, &wanted, NULL, SECONDS(-1), 8);
    MASK(SIG_SETMASK, 0);
}

CASE(signalfd) {
    uint64_t wanted = BIT(SIGUSR1) | BIT(SIGRTMIN) | BIT(SIGCHLD);
    int fd = CALL(signalfd4, -1, &wanted, 8, SFD_NONBLOCK);
    struct signalfd_siginfo records[5];
    CALL(signalfd, -1, &wanted, 4), CALL(signalfd, 0, &wanted, 8), CALL(signalfd4, fd, &wanted, 8, 1);
    MASK(SIG_SETMASK, wanted | BIT(SIGUSR2)), raise(SIGUSR2), EVENTS(fd), READ(fd, 128);
    sigqueue(getpid(), SIGRTMIN, (union sigval){7}), kill(getpid(), SIGUSR1), EVENTS(fd), READ(fd, 127);
    IN_CHILD _exit(3);
    long count = CALL(read, fd, records, sizeof records) / sizeof *records;
    for (struct signalfd_siginfo *one = records; one < records + count; one++)
        SHOW(one->ssi_signo), SHOW(-one->ssi_code), SHOW(one->ssi_pid == getpid()), SHOW(one->ssi_int),
            SHOW(one->ssi_status);
    CALL(signalfd, fd, &(uint64_t){BIT(SIGUSR2)}, 8), EVENTS(fd), CALL(read, fd, records, 200), MASK(SIG_SETMASK, 0);
}

static char other_stack[1 << 16];

static void report_stack(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    CALL(sigaltstack, NULL, &stack), SHOW(stack.ss_flags);
    SHOW((size_t)((char *)&stack - other_stack) < sizeof other_stack);
    SHOW(((ucontext_t *)context)->uc_stack.ss_flags), SHOW((uintptr_t)__builtin_frame_address(0) % 16);
    if (signal == SIGUSR1)
        CALL(sigaltstack, (&(stack_t){.ss_flags = SS_DISABLE}), NULL), raise(SIGUSR2);
}

CASE(another_stack) {
    stack_t stack = {other_stack, 0, 100}, old;
    catch(SIGUSR1, report_stack, SA_ONSTACK, 0), catch(SIGUSR2, report_stack, SA_ONSTACK, 0);
    CALL(sigaltstack, &stack, NULL), stack.ss_size = sizeof other_stack, stack.ss_flags = 9;
    CALL(sigaltstack, &stack, NULL);
    stack.ss_flags = 0, CALL(sigaltstack, &stack, &old), SHOW(old.ss_flags), raise(SIGUSR1);
    stack.ss_flags = SS_AUTODISARM, CALL(sigaltstack, &stack, NULL), raise(SIGUSR2);
    CALL(sigaltstack, (&(stack_t){.ss_flags = SS_DISABLE}), &old), SHOW(old.ss_flags), SHOW(old.ss_size);
}

static int ends[2], word;

static void *make_call(void *which) {
    char byte;
    switch ((long)which) {
    case 0: return outcome(read(ends[0], &byte, 1));
    case 1: return outcome(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1));
    case 2: return outcome(RAW(futex, &word, 0, 0, NULL));
    case 3: return outcome(select(ends[0] + 1, &(fd_set){{1L << ends[0]}}, NULL, NULL, NULL));
    case 4: return outcome(RAW(flock, open("file", O_RDONLY), LOCK_SH));
    case 5: return outcome(RAW(futex, &word, 0, 0, SECONDS(600)));
    default: return outcome(nanosleep(SECONDS(60), NULL));
    }
}

static void do_nothing(int signal) {}

CASE(interrupted_calls) {
    int file = make_file("file", "");
    for (int way = 0; way < 3; way++)
        for (int which = 0; which < 7; which++) {
            handle(SIGUSR1, way < 2 ? do_nothing : SIG_IGN, way * SA_RESTART), RAW(pipe, ends);
            RAW(flock, file, LOCK_EX);
            pthread_t thread = start(make_call, which);
            settle(), pthread_kill(thread, SIGUSR1), settle();
            RAW(write, ends[1], "a", 1), RAW(futex, &word, 1, 1), RAW(flock, file, LOCK_UN);
            NOTE("  way %d, call %d: %ld", way, which, finish(thread));
            RAW(close_range, file + 1, ~0U, 0);
        }
}

static _Thread_local int is_taker;

static void say_who(int signal) {
    SHOW(is_taker);
}

static void *take_signal(void *unused) {
    is_taker = 1, MASK(SIG_SETMASK, 0), SHOW(pending());
    return outcome(RAW(pause));
}

CASE(a_thread_that_does_not_block_it_takes_it) {
    handle(SIGUSR1, say_who, 0), MASK(SIG_BLOCK, BIT(SIGUSR1)), raise(SIGUSR1);
    pthread_t thread = start(take_signal, 0);
    settle(), kill(getpid(), SIGUSR1), SHOW(finish(thread)), MASK(SIG_SETMASK, 0);
}

static sigjmp_buf recovery;
static char *page;

static void jump_out(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    SHOW(signal), SHOW(info->si_code), SHOW(info->si_addr == page), SHOW(info->si_addr == (void *)registers[REG_RIP]);
    SHOW(registers[REG_TRAPNO]), SHOW(signal == SIGSEGV && registers[REG_ERR] & 2);
    siglongjmp(recovery, 1);
}

static void mend(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (signal == SIGSEGV)
        mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    else
        registers[REG_RIP] += 2, registers[REG_RAX] = 99;
}

static int recurse(volatile char *outer) {
    volatile char inner[4000] = {*outer};
    return *outer ? recurse(inner) + inner[0] : 0;
}

static void escape(int signal) {
    siglongjmp(recovery, 1);
}

static void *overflow(void *unused) {
    sigaltstack(&(stack_t){other_stack, 0, sizeof other_stack}, NULL);
    return outcome(sigsetjmp(recovery, 1) ?: recurse("a"));
}

#define SURVIVE(statement) if (!sigsetjmp(recovery, 1)) statement

CASE(recovered_faults) {
    long value = 0;
    for (int *signal = (int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, 0}; *signal; signal++)
        catch(*signal, jump_out, 0, 0);
    page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, make_file("empty", ""), 0);
    SURVIVE(value = *(volatile char *)page);
    munmap(page, PAGE);
    SURVIVE(value = *(volatile char *)page);
    page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SURVIVE(*(volatile char *)page = 1);
    SURVIVE(asm volatile("ud2"));
    SURVIVE(asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx"));
    SURVIVE(asm volatile("int3"));
    catch(SIGSEGV, mend, 0, 0), catch(SIGILL, mend, 0, 0), *(volatile char *)page = 7, SHOW(*page), SHOW(blocked());
    asm volatile("ud2" : "+a"(value));
    SHOW(value), handle(SIGSEGV, escape, SA_ONSTACK), SHOW(finish(start(overflow, 0)));
}

static volatile char has_returned;
void restorer(void);
asm("restorer: movb $1, has_returned(%rip); mov $15, %eax; syscall");

static void spoil_registers(int signal) {
    SHOW(__builtin_ia32_stmxcsr());
    asm volatile("pxor %%xmm9, %%xmm9" ::: "xmm9");
}

CASE(returning_restores_registers) {
    uint64_t action[4] = {(uint64_t)spoil_registers, 0x4000000, (uint64_t)restorer}, kept = 0x1234, number = SYS_kill;
    unsigned rounding = __builtin_ia32_stmxcsr();
    RAW(rt_sigaction, SIGUSR1, action, NULL, 8), __builtin_ia32_ldmxcsr(0x7f80);
    asm volatile("movq %0, %%xmm9; syscall; movq %%xmm9, %0" : "+b"(kept), "+a"(number) : "D"(getpid()),
            "S"(SIGUSR1) : "rcx", "r11", "xmm9", "memory");
    SHOW(kept), SHOW(__builtin_ia32_stmxcsr()), __builtin_ia32_ldmxcsr(rounding);
    if (has_returned)
        NOTE("rt_sigreturn() = %ld", number);
}
