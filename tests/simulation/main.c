#include <inttypes.h>
#include <stdio.h>

#include "fleet.h"

int main(int argc, char **argv) {
        bool verbose = argc > 1 && streq(argv[argc - 1], "--verbose");
        uint64_t first, count, nodes = 0;
        Totals t = {};

        argc -= verbose;
        if (argc < 3 || argc > 4 || parse_number(argv[1], &first) < 0 || parse_number(argv[2], &count) < 0 ||
            (argc == 4 && parse_number(argv[3], &nodes) < 0)) {
                fputs("Usage: simulate FIRST-SEED COUNT [NODES] [--verbose]\n", stderr);
                return 2;
        }

        for (uint64_t seed = first; seed < first + count; seed++)
                fleet_run(seed, nodes, verbose, &t);

        printf("seeds=%" PRIu64 " steps=%" PRIu64 " faults=%" PRIu64 " crashes=%" PRIu64 " reloads=%" PRIu64
               " reboots=%" PRIu64 " installs=%" PRIu64 " evictions=%" PRIu64 " failures=%" PRIu64 " claims=%" PRIu64
               " lost_claims=%" PRIu64 " drains=%" PRIu64 " agent_evictions=%" PRIu64 " reliefs=%" PRIu64
               " returns=%" PRIu64 " endless_pods=%" PRIu64 " rollbacks=%" PRIu64 " promotions=%" PRIu64
               " followers=%" PRIu64 " fleet_rejections=%" PRIu64 " bridged_reloads=%" PRIu64 "\n",
               count, t.steps, t.faults, t.crashes, t.reloads, t.reboots, t.installs, t.evictions, t.failures, t.claims,
               t.lost_claims, t.drains, t.agent_evictions, t.reliefs, t.returns, t.endless_pods, t.rollbacks,
               t.promotions, t.followers, t.fleet_rejections, t.bridged_reloads);
        return EXIT_SUCCESS;
}
