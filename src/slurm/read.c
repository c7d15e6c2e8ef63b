#include "slurm/read.h"

static int find_name(const SlurmClient *client, const char **ret, Error *error) {
        Strings lines;

        int r = slurm_run(client, ARGV("scontrol", "show", "aliases"), &lines, error);
        if (r < 0)
                return r;

        Strings names = text_split(client->arena, strings_join(client->arena, lines, " "), WHITESPACE);
        if (names.n != 1)
                return fail(error, -ENXIO, "it has %s node on this host; set NodeName= in [Slurm]",
                            names.n == 0 ? "no" : "more than one");

        *ret = names.items[0];
        return 0;
}

int slurm_read_node(const SlurmClient *client, const char *name, SlurmNode *ret, Error *error) {
        Strings lines;

        int r = slurm_run(client, ARGV("scontrol", "--details", "show", "node", name), &lines, error);
        if (r < 0)
                return r;
        return slurm_parse_node(client->arena, lines, ret, error);
}

static int read_jobs(const SlurmClient *client, SlurmFacts *facts, Error *error) {
        const char *nodes = arena_printf(client->arena, "--nodelist=%s", facts->node.name);
        const char *format = SQUEUE_FORMAT;
        Strings lines;

        int r = slurm_run(client, ARGV("squeue", "--noheader", "--all", nodes, format), &lines, error);
        if (r < 0)
                return r;

        r = slurm_parse_jobs(client->arena, lines, facts, error);
        if (r < 0 || facts->jobs.n == 0)
                return r;

        /* This asks the jobs' own slurmstepd, and so works with any layout of cgroups, or none. It fails if no job has
         * a process yet. A user of the driver is waited for whether or not it is listed here. */
        r = slurm_run(client, ARGV("scontrol", "listpids", "*", facts->node.name), &lines, &(Error){});
        if (r >= 0)
                slurm_parse_pids(client->arena, lines, facts);
        return 0;
}

/* The GPUs may have been those of a job that ended before the list was made. The other jobs would then seem to have
 * them, and could be ended for it. */
static int confirm_allocation(const SlurmClient *client, SlurmFacts *facts, Error *error) {
        SlurmNode later;

        if (!slurm_has_unasked_gpus(facts))
                return 0;

        int r = slurm_read_node(client, facts->node.name, &later, error);
        if (r < 0)
                return r;

        facts->node.gpus_allocated = later.gpus_allocated;
        return 0;
}

int slurm_read_reservations(const SlurmClient *client, Reservations *ret, Error *error) {
        Strings lines;

        int r = slurm_run(client, ARGV("scontrol", "--oneliner", "show", "reservation"), &lines, error);
        if (r < 0)
                return r;

        *ret = slurm_parse_reservations(client->arena, lines);
        return 0;
}

static int read_all(const SlurmClient *client, const char *node, SlurmFacts *facts, Error *error) {
        int r;

        if (!node) {
                r = find_name(client, &node, error);
                if (r < 0)
                        return r;
        }

        r = slurm_read_node(client, node, &facts->node, error);
        if (r < 0)
                return r;

        r = read_jobs(client, facts, error);
        if (r < 0)
                return r;

        r = confirm_allocation(client, facts, error);
        if (r < 0)
                return r;

        return slurm_read_reservations(client, &facts->reservations, error);
}

SlurmFacts slurm_read(const SlurmClient *client, const char *node) {
        SlurmFacts facts = {};
        Error error;

        if (read_all(client, node, &facts, &error) < 0)
                return (SlurmFacts){ .error = arena_strdup(client->arena, error.message) };
        return facts;
}

int slurm_read_members(const SlurmClient *client, const char *partition, SlurmMembers *ret, Error *error) {
        const char *which = partition ? arena_printf(client->arena, "--partition=%s", partition) : "--all";
        Strings lines;

        int r = slurm_run(client, ARGV("sinfo", "--noheader", "--Node", "--sort=N", which, SINFO_FORMAT), &lines,
                          error);
        if (r < 0)
                return r;
        return slurm_parse_members(client->arena, lines, ret, error);
}
