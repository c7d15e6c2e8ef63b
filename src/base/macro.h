#pragma once

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define _cleanup_(f) __attribute__((cleanup(f)))
#define _printf_(a, b) __attribute__((format(printf, a, b)))

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MEBIBYTE ((size_t) 1024 * 1024)

#define FOREACH_ELEMENT(i, array) for (__typeof__(&(array)[0]) i = (array); i < (array) + ELEMENTSOF(array); i++)

#define TAKE(variable, nothing)                           \
        ({                                                \
                __typeof__(variable) taken_ = (variable); \
                (variable) = (nothing);                   \
                taken_;                                   \
        })
#define TAKE_PTR(p) TAKE(p, NULL)
#define TAKE_FD(fd) TAKE(fd, -1)

/* Defines FUNCTIONp, for _cleanup_(). */
#define DEFINE_CLEANUP(type, function)            \
        static inline void function##p(type *p) { \
                if (*p)                           \
                        function(*p);             \
        }

static inline void freep(void *p) {
        free(*(void **) p);
}

static inline void closep(const int *fd) {
        if (*fd >= 0)
                close(*fd);
}

/* Unlike -errno, this is negative whatever happened to errno. */
static inline int negative_errno(void) {
        int r = -errno;

        return r < 0 ? r : -EIO;
}

/* Running out of memory aborts: the daemon has to survive a crash anyway. */
static inline void *must(void *p) {
        if (!p)
                abort();
        return p;
}
