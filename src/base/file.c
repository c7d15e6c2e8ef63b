#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

void buffer_append(Buffer *buffer, const void *data, size_t size) {
        if (!buffer->data || buffer->size + size >= buffer->capacity) {
                buffer->capacity = MAX(2 * buffer->capacity, buffer->size + size + 1);
                buffer->data = must(realloc(buffer->data, buffer->capacity));
        }
        memcpy(buffer->data + buffer->size, data, size);
        buffer->size += size;
        buffer->data[buffer->size] = '\0';
}

void buffer_done(Buffer *buffer) {
        free(buffer->data);
        *buffer = (Buffer){};
}

int fd_read_all(Arena *arena, int fd, size_t limit, Bytes *ret) {
        _cleanup_(buffer_done) Buffer buffer = {};
        ssize_t n;

        do {
                char chunk[16384];

                n = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk));
                if (n < 0)
                        return negative_errno();
                if ((size_t) n > limit - buffer.size)
                        return -EFBIG;
                buffer_append(&buffer, chunk, (size_t) n);
        } while (n > 0);

        *ret = (Bytes){ memcpy(arena_alloc(arena, buffer.size + 1), buffer.data, buffer.size), buffer.size };
        return 0;
}

int fd_write_all(int fd, const void *data, size_t size) {
        for (size_t done = 0; done < size;) {
                ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *) data + done, size - done));
                if (n < 0)
                        return negative_errno();
                done += (size_t) n;
        }
        return 0;
}

int file_open(const char *path) {
        struct stat st;

        if (stat(path, &st) < 0)
                return negative_errno();
        if (!S_ISREG(st.st_mode))
                return S_ISDIR(st.st_mode) ? -EISDIR : -EBADFD;

        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
        return fd < 0 ? negative_errno() : fd;
}

int file_read(Arena *arena, const char *path, size_t limit, Bytes *ret) {
        _cleanup_(closep) int fd = file_open(path);

        return fd < 0 ? fd : fd_read_all(arena, fd, limit, ret);
}

static int write_durably(int fd, const char *text, mode_t mode) {
        int r = fd_write_all(fd, text, strlen(text));
        if (r < 0)
                return r;

        return fchmod(fd, mode) < 0 || fsync(fd) < 0 ? negative_errno() : 0;
}

int file_replace(const char *path, const char *text, mode_t mode) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *temporary = arena_printf(arena, "%s.new", path);

        _cleanup_(closep) int fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (fd < 0)
                return negative_errno();

        int r = write_durably(fd, text, mode);
        if (r >= 0 && rename(temporary, path) < 0)
                r = negative_errno();
        if (r < 0) {
                unlink(temporary);
                return r;
        }

        _cleanup_(closep) int folder = open(dirname(arena_strdup(arena, path)), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return folder < 0 || fsync(folder) < 0 ? negative_errno() : 0;
}

int file_in_memory(const void *data, size_t size) {
        _cleanup_(closep) int fd = memfd_create("gpu-lockstep", MFD_CLOEXEC);
        if (fd < 0)
                return negative_errno();

        int r = fd_write_all(fd, data, size);
        return r < 0 ? r : TAKE_FD(fd);
}

const char *fd_path(Arena *arena, int fd) {
        return arena_printf(arena, "/proc/self/fd/%d", fd);
}

int mkdir_parents(const char *path) {
        _cleanup_(freep) char *copy = must(strdup(path));

        for (char *slash = strchr(copy + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
                *slash = '\0';
                if (mkdir(copy, 0755) < 0 && errno != EEXIST)
                        return negative_errno();
                *slash = '/';
        }
        return 0;
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *position) {
        remove(path);
        return 0;
}

void tree_remove(const char *folder) {
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
