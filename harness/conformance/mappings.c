// Mappings: new ones, and those that the process had at the snapshot.
#include "files.h"
#include <malloc.h>

#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MAP(...) as_address(TRY(mmap, __VA_ARGS__))
#define PAGES(start, count) note_pages(__LINE__, start, count)

static char *old_private, *old_shared, *old_file, *old_view;
static int old_memory;

static char *as_address(long result) {
    return (char *)result;
}

// Each page's first byte and whether it can be written, as the kernel finds when it copies.
static void note_pages(int line, char *start, int count) {
    int ends[2];
    RAW(pipe2, ends, O_NONBLOCK);
    for (char *page = start, first; page < start + count * PAGE; page += PAGE) {
        int is_readable = write(ends[1], page, 1) == 1, is_writable = is_readable && read(ends[0], page, 1) == 1;
        RAW(read, ends[0], &first, 1);
        note_at(line, "  page %ld: %d, writable %d", (page - start) / PAGE, is_readable ? *page : -1, is_writable);
    }
    close(ends[0]), close(ends[1]);
}

static char *numbered(int flags, int fd) {
    char *start = mmap(NULL, 8 * PAGE, WRITABLE, flags, fd, 0);
    for (int index = 0; index < 8; index++)
        start[index * PAGE] = index + 1;
    return start;
}

static int sized(int fd) {
    RAW(pwrite64, fd, "x", 1, 8 * PAGE - 1), RAW(pwrite64, fd, "y", 1, 3 * PAGE);
    return fd;
}

void prepare(void) {
    old_private = numbered(ANONYMOUS, -1), old_file = numbered(MAP_PRIVATE, sized(make_file("old", "")));
    old_memory = sized(memfd_create("old", 0)), old_shared = numbered(MAP_SHARED | MAP_ANONYMOUS, -1);
    old_view = numbered(MAP_SHARED, old_memory);
}

CASE(refusals) {
    int file = make_file("file", "text"), reader = open("file", O_RDONLY);
    char *page = MAP(NULL, 1, WRITABLE, ANONYMOUS, CLOSED, 0);
    MAP(NULL, 0, 0, ANONYMOUS, -1, 0), MAP(NULL, PAGE, 0, MAP_ANONYMOUS, -1, 0), MAP(NULL, -PAGE, 0, ANONYMOUS, -1, 0);
    MAP(page + 1, PAGE, 0, ANONYMOUS | MAP_FIXED, -1, 0), MAP(page, PAGE, 0, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    MAP(NULL, PAGE, 0, MAP_PRIVATE, file, 1), MAP(NULL, PAGE, 0, MAP_PRIVATE, CLOSED, 0);
    MAP(NULL, PAGE, WRITABLE, MAP_SHARED, reader, 0);
    MAP(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("file", O_WRONLY), 0);
    CALL(mprotect, MAP(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0), PAGE, WRITABLE);
    CALL(munmap, page + 1, PAGE), CALL(munmap, page, 0), CALL(mprotect, page + 1, 1, 0), CALL(mprotect, page, 0, 0);
    CALL(mprotect, page, 1, 0x100);
    CALL(madvise, page, PAGE, 77), CALL(madvise, page + 1, 1, 0), CALL(msync, page, PAGE, MS_SYNC);
    CALL(msync, page, PAGE, MS_SYNC | MS_ASYNC);
    CALL(mremap, page, PAGE, 0, 0), CALL(mremap, page, PAGE, PAGE, MREMAP_FIXED, page);
    CALL(mremap, page + 1, PAGE, PAGE, 0);
    *page = 1, CALL(mincore, page, 1, buffer), SHOW(*buffer & 1), CALL(mincore, page + 1, 1, buffer);
    CALL(mlock, page, PAGE), CALL(mlock2, page, PAGE, 0), CALL(munlock, page, PAGE), CALL(munlockall);
    CALL(munmap, page, 1), CALL(munmap, page, 1);
    CALL(mprotect, page, 1, 0), CALL(madvise, page, 1, MADV_DONTNEED), CALL(msync, page, 1, 0);
    CALL(mincore, page, 1, buffer), CALL(mremap, page, PAGE, 2 * PAGE, 0);
}

static void rearrange(char *start) {
    CALL(mprotect, start, PAGE, PROT_READ), CALL(mprotect, start + PAGE, 1, PROT_NONE);
    CALL(munmap, start + 2 * PAGE, PAGE);
    CALL(madvise, start + 3 * PAGE, PAGE, MADV_DONTNEED);
    MAP(start + 4 * PAGE, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0), PAGES(start, 8);
    CALL(mprotect, start + PAGE, PAGE, WRITABLE), CALL(mprotect, start + PAGE, 2 * PAGE, WRITABLE), PAGES(start, 3);
    SHOW(MAP(start + 2 * PAGE, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == start + 2 * PAGE);
    PAGES(start, 3);
    TRY(mremap, start + 5 * PAGE, PAGE, 2 * PAGE, 0);
    SHOW(TRY(mremap, start + 6 * PAGE, 2 * PAGE, PAGE, 0) == (long)start + 6 * PAGE);
    TRY(mremap, start + 6 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, start), PAGES(start, 8);
    PAGES((char *)TRY(mremap, start + 3 * PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE), 1);
}

CASE(rearranging_new_memory) {
    rearrange(numbered(ANONYMOUS, -1)), rearrange(numbered(MAP_SHARED | MAP_ANONYMOUS, -1));
    rearrange(numbered(MAP_PRIVATE, sized(make_file("private", ""))));
    rearrange(numbered(MAP_SHARED, sized(make_file("shared", ""))));
}

CASE(rearranging_old_memory) {
    rearrange(old_private), rearrange(old_shared), rearrange(old_file);
}

static void compare_views(int fd, char *view) {
    char *second = MAP(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE),
        *private = MAP(NULL, 2 * PAGE, WRITABLE, MAP_PRIVATE, fd, 0);
    strcpy(view + PAGE, "stored"), BYTES(buffer, pread(fd, buffer, 8, PAGE)), BYTES(second, 8);
    BYTES(private + PAGE, 8);
    CALL(pwrite64, fd, "written", 7, PAGE), BYTES(view + PAGE, 8), BYTES(second, 8), *private = 99, SHOW(*view);
    CALL(ftruncate, fd, PAGE + 2), BYTES(second, 8), PAGES(view, 3), CALL(ftruncate, fd, 3 * PAGE), PAGES(view, 4);
    close(fd), SHOW(*second);
}

CASE(mappings_and_descriptors_agree) {
    int file = sized(make_file("file", "")), memory = sized(memfd_create("new", 0));
    compare_views(file, numbered(MAP_SHARED, file)), compare_views(memory, numbered(MAP_SHARED, memory));
    compare_views(old_memory, old_view), PAGES(MAP(NULL, PAGE, WRITABLE, MAP_SHARED, open("/dev/zero", O_RDWR), 0), 1);
}

CASE(the_heap) {
    char *end = (char *)TRY(brk, 0), *first = (char *)(((long)end + PAGE - 1) & -PAGE);
    SHOW((char *)TRY(brk, first + 2 * PAGE + 5) - first), first[PAGE] = 9, PAGES(first, 3);
    SHOW((char *)RAW(brk, first + 1) - first), PAGES(first, 2), RAW(brk, first + 2 * PAGE), PAGES(first, 2);
    SHOW((char *)RAW(brk, 1) - first), SHOW((char *)RAW(brk, -1) - first), SHOW((char *)RAW(brk, end) == end);
    char *block = NULL;
    for (long size = 1000, last = 0; size < 30000000; last = size, size *= 3)
        block = realloc(block, size), block[size - 1] = 7, SHOW(last && block[last - 1] == 7);
    free(block), malloc_trim(0);
}

CASE(code_made_at_run_time) {
    char *code = MAP(NULL, PAGE, WRITABLE, ANONYMOUS, -1, 0);
    // mov $39, %eax; syscall; ret
    memcpy(code, "\xb8\x27\0\0\0\x0f\x05\xc3", 8), CALL(mprotect, code, PAGE, PROT_READ | PROT_EXEC);
    SHOW(((long (*)(void))code)() == getpid());
}
