#pragma once

#include <time.h>

#include "base/arena.h"

typedef uint64_t usec_t;

#define USEC_PER_MSEC ((usec_t) 1000)
#define USEC_PER_SEC (1000 * USEC_PER_MSEC)
#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)
/* Never reached, yet small enough to add to a time and to store in JSON. */
#define USEC_INFINITY ((usec_t) 1 << 61)

usec_t clock_now(clockid_t clock);
usec_t usec_from_timespec(struct timespec time);

/* The delay is `first` after one failure, and doubles with each further one, up to `most`. */
usec_t back_off(uint64_t failures, usec_t first, usec_t most);

/* systemd's syntax: "90", "1h 30min", "infinity". */
int timespan_parse(const char *text, usec_t *ret);
/* Its two largest units. */
const char *timespan_format(Arena *arena, usec_t span);
/* The ISO 8601 time at the start of the text, or 0. One without an offset is local. */
usec_t timestamp_parse(const char *text);
const char *timestamp_format(Arena *arena, usec_t realtime);
/* In UTC, as Kubernetes wants it. */
const char *timestamp_format_iso(Arena *arena, usec_t realtime);
