#include "kube/paging.h"
#include "base/text.h"

#define PAGES_MAX 1000
#define MINUTES_MAX 5

#define NEVER_ENDS "The API server sent a list that does not end: "

int paging_advance(Paging *paging, const char *token, Error *error) {
        usec_t now = clock_now(CLOCK_MONOTONIC);

        if (paging->pages == 0)
                paging->began = now;
        else if (text_hash(token) == paging->last_token)
                return fail(error, -ELOOP, NEVER_ENDS "its continue token repeats");

        paging->last_token = text_hash(token);
        paging->pages++;

        if (paging->pages >= PAGES_MAX)
                return fail(error, -E2BIG, NEVER_ENDS "it has more than %d pages", PAGES_MAX);
        if (now > paging->began + MINUTES_MAX * USEC_PER_MINUTE)
                return fail(error, -ETIMEDOUT, NEVER_ENDS "it has taken more than %d minutes", MINUTES_MAX);
        return 0;
}
