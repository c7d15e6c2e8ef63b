#pragma once

/* Bus calls that need a fresh look at the host, and wait for it while the daemon goes on. A look that is under way is
 * never cancelled for one: a steady caller would keep every look from ending. */

#include "base/bus.h"
#include "core/repair/decision.h"

typedef enum QueryKind { QUERY_CHECK, QUERY_USERS, QUERY_PLAN } QueryKind;

typedef struct Queries {
        struct Waiting {
                QueryKind kind;
                sd_bus_message *call;
                usec_t asked;
        } waiting[64]; /* the oldest first */
        size_t n;
        bool answered;
        usec_t driver_began, usage_began; /* the uptimes at which the looks behind the facts began */
} Queries;

void queries_add(Queries *queries, QueryKind kind, sd_bus_message *call);
bool queries_have(const Queries *queries, QueryKind kind);
/* Answers those that can be. Returns the ActionType of a look that another still needs, or -1. */
int queries_answer(Queries *queries, const Decision *decision);
void queries_done(Queries *queries);
