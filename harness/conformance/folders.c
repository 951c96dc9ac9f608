// Folders, links and renaming.
#include "files.h"

#define RENAME(from, to, flags) CALL(renameat2, AT_FDCWD, from, AT_FDCWD, to, flags)
#define WHERE() BYTES(buffer, CALL(getcwd, buffer, 999))

CASE(making_and_removing) {
    make_file("file", ""), RAW(symlink, "a", "link");
    CALL(mkdir, "a", 07777), STATUS(stat, "a"), CALL(mkdir, "a", 0), CALL(mkdirat, open("a", O_PATH), "b/", 0700);
    CALL(mkdir, "x/y", 0);
    CALL(mkdir, "file/x", 0), CALL(mkdir, ".", 0), CALL(mkdir, "link/", 0), CALL(rmdir, "a"), CALL(rmdir, "file");
    CALL(rmdir, "link");
    CALL(rmdir, "link/"), CALL(rmdir, "a/b/."), CALL(rmdir, "a/b/.."), CALL(unlink, "a"), CALL(unlink, "file/");
    CALL(unlink, "link/");
    CALL(unlinkat, AT_FDCWD, "file", 1), CALL(unlinkat, AT_FDCWD, "link/b", AT_REMOVEDIR), CALL(rmdir, "a/");
    CALL(unlink, "a");
    CALL(mknod, "fifo", S_IFIFO | 0666, 0), CALL(mknodat, AT_FDCWD, "plain", 0600, 0);
    CALL(mknod, "folder", S_IFDIR, 0), CALL(mknod, "odd", S_IFMT, 0);
    STATUS(stat, "fifo"), LIST(".");
}

CASE(links) {
    int fd = make_file("file", "shared");
    CALL(link, "file", "second"), STATUS(fstat, fd), CALL(link, "file", "second"), CALL(link, ".", "folder");
    CALL(link, "missing", "x");
    CALL(unlink, "file"), CONTENT(open("second", O_RDONLY)), CALL(link, "second", "new/");
    CALL(link, "/proc/version", "elsewhere"), CALL(rename, "second", "/proc/second");
    CALL(symlink, "second", "link"), CALL(symlink, "x", "link"), CALL(symlink, "", "empty");
    CALL(symlinkat, ".", AT_FDCWD, "here");
    BYTES(buffer, CALL(readlink, "here/here/link", buffer, 3)), CALL(readlink, "second", buffer, 9);
    CALL(readlink, "link", buffer, 0);
    BYTES(buffer, CALL(readlinkat, open("link", O_PATH | O_NOFOLLOW), "", buffer, 99)), CALL(readlink, "", buffer, 9);
    CALL(readlink, "here/", buffer, 9);
    CALL(link, "link", "same"), STATUS(lstat, "same");
    CALL(linkat, AT_FDCWD, "link", AT_FDCWD, "followed", AT_SYMLINK_FOLLOW);
    STATUS(lstat, "followed"), CALL(linkat, AT_FDCWD, "link", AT_FDCWD, "x", 1), STATUS(stat, "link/");
    STATUS(lstat, "here/");
    for (int depth = 40; depth <= 41; depth++) {
        for (int index = 0; index < depth; index++)
            strcpy(buffer + 5 * index, "here/");
        CALL(access, buffer, F_OK);
    }
}

CASE(renaming) {
    int kept = make_file("old", "replaced");
    make_file("file", "moved"), mkdir("a", 0755), mkdir("a/b", 0755), mkdir("empty", 0755), RAW(link, "file", "twin");
    CALL(rename, "file", "twin"), CALL(rename, "file", "old"), STATUS(fstat, kept), CONTENT(open("old", O_RDONLY));
    CALL(rename, "missing", "x"), CALL(rename, "old", "a"), CALL(rename, "a", "old"), CALL(rename, "empty", "a");
    CALL(rename, "a", "a/b/c");
    CALL(rename, "a/b", "a"), CALL(rename, ".", "x"), CALL(rename, "old", ".."), CALL(rename, "old/", "x");
    CALL(rename, "old", "x/");
    CALL(renameat, open("a", O_PATH), "b", AT_FDCWD, "empty/"), RENAME("old", "twin", RENAME_NOREPLACE);
    RENAME("old", "x", RENAME_EXCHANGE);
    RENAME("old", "a", RENAME_EXCHANGE), RENAME("old", "a", RENAME_EXCHANGE | RENAME_NOREPLACE);
    RENAME("old", "a", 64), LIST(".");
}

CASE(the_working_folder) {
    int start = open(".", O_RDONLY);
    mkdir("a", 0755), mkdir("a/b", 0755), RAW(symlink, "a/b", "link"), make_file("file", "");
    CALL(chdir, "file"), CALL(chdir, "missing"), CALL(chdir, "link"), WHERE(), CALL(getcwd, buffer, 3);
    CALL(getcwd, BAD_ADDRESS, 999);
    CALL(renameat, start, "a", start, "c"), WHERE(), CALL(rmdir, "../b"), WHERE(), CALL(creat, "x", 0600);
    CALL(mkdir, "x", 0700);
    CALL(getdents64, open(".", O_RDONLY), buffer, 999), CALL(chdir, ".."), WHERE(), CALL(fchdir, start), WHERE();
    CALL(chdir, "/../.."), WHERE();
}

CASE(another_root) {
    mkdir("jail", 0755), make_file("jail/file", "inside"), RAW(symlink, "/file", "jail/link");
    IN_CHILD {
        CALL(chroot, "missing");
        if (CALL(chroot, "jail") == 0)
            WHERE(), CALL(chdir, "/.."), WHERE(), CONTENT(open("../link", O_RDONLY)), LIST("/");
    }
    WHERE();
}

CASE(a_long_listing) {
    char name[32];
    int count = 0, folder = open(".", O_RDONLY);
    for (int index = 0; index < 300; index++)
        sprintf(name, "file-%d", index), close(creat(name, 0600));
    CALL(getdents64, folder, buffer, 10), CALL(getdents64, folder, BAD_ADDRESS, 99);
    for (int round = 0; round < 3; round++, SHOW(count), count = 0, CALL(lseek, folder, 0, SEEK_SET))
        for (long length; (length = getdents64(folder, buffer, 200)) > 0;)
            for (struct dirent *entry = (void *)buffer; (char *)entry < buffer + length;
                 entry = (void *)entry + entry->d_reclen)
                count++, round == 1 ? unlink(entry->d_name) : 0;
}
