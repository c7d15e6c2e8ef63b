#pragma once

/* Lists come in pages, each with the token for the next. */

#include "base/clock.h"
#include "base/error.h"

/* All zeroes before the first page. */
typedef struct Paging {
        unsigned pages;
        usec_t began;
        uint64_t last_token; /* its hash */
} Paging;

/* Counts a page that came with this token. It fails if the list shows no sign of ending. */
int paging_advance(Paging *paging, const char *token, Error *error);
