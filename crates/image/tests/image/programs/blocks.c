/* Prints the addresses that must be blocks, a zero, then ranges that must hold none, and waits. */
#include <stdio.h>
#include <unistd.h>

__asm__(".text\n"
        /* Data that reads as code, after a return. */
        "with_table: .cfi_startproc\n"
        "  test %edi, %edi; je taken\n"
        "not_taken: lea table(%rip), %rax\n"
        "taken: ret\n"
        "table: .byte 0x74, 0x01, 0x50, 0xc3\n"
        "table_end: .cfi_endproc\n"
        /* The same, where a jump table might have led to it. */
        "with_tail_call: .cfi_startproc\n"
        "  mov key(%rip), %edi; jmp *%rsi\n"
        "key: .byte 0x74, 0x01, 0x50, 0xc3\n"
        "key_end: .cfi_endproc\n"
        "with_lock: .cfi_startproc\n"
        "  test %esi, %esi; je unlocked\n"
        "locked: lock\n"
        "unlocked: incl (%rdi)\n"
        "  je trap; jmp trap_end\n"
        "trap: int3\n"
        "trap_end: ret; .cfi_endproc\n"
        "with_cases: .cfi_startproc\n"
        "  jmp *%rdi\n"
        "padding: .nops 7\n"
        "first_case: ret\n"
        "second_case: jmp cold_middle; .cfi_endproc\n"
        "cold: .cfi_startproc; ret\n"
        "cold_middle: call unlisted; ret; .cfi_endproc\n"
        "unlisted: ret\n"
        "between: .byte 0x74, 0x01, 0x50, 0xc3, 0xff, 0xff\n"
        "between_end: .cfi_startproc; ret; .cfi_endproc\n");

extern char with_table[], not_taken[], taken[], table[], table_end[], key[], key_end[], locked[], unlocked[], trap[],
    trap_end[], padding[], first_case[], second_case[], cold_middle[], unlisted[], between[], between_end[];

static int only_pointed_at(int value)
{
    return value + 1;
}

int main(void)
{
    void *addresses[] = {
        main, only_pointed_at, with_table, not_taken, taken, locked, trap_end, first_case, second_case, cold_middle,
        unlisted, NULL,
        table, table_end, key, key_end, unlocked, unlocked + 2, trap, trap_end, padding, first_case, between, between_end,
    };
    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++)
        printf("%lx ", (unsigned long)addresses[i]);
    puts("");
    fflush(stdout);
    return pause();
}
