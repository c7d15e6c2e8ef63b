#include <sys/utsname.h>

#include "slurm/read.h"

/* Slurm's commands may need slurmd for their configuration. Or the host has never been a node. */
#define WITHOUT_SLURMD \
        "; slurmd is not running: start it, or set Enabled=no in [Slurm] if this host is no node of Slurm"

/* The names that slurmd has on this host: those of -N, or those that slurm.conf gives to the host's name. A dynamic
 * node has neither. */
static int find_names(const SlurmClient *client, const Slurmd *slurmd, Strings *ret, Error *error) {
        Strings lines;

        if (slurmd->node_names.n > 0) {
                *ret = slurmd->node_names;
                return 0;
        }

        int r = slurm_run(client, ARGV("scontrol", "show", "aliases"), &lines, error);
        if (r < 0)
                return r;

        *ret = text_split(client->arena, strings_join(client->arena, lines, " "), WHITESPACE);
        return 0;
}

static const char *without_domain(Arena *arena, const char *hostname) {
        return arena_strndup(arena, hostname, strcspn(hostname, "."));
}

static int check_hostname(const SlurmClient *client, const char *name, Error *error) {
        struct utsname host;
        SlurmNode node;

        if (uname(&host) < 0)
                return fail(error, -errno, "cannot read this host's name: %s", strerror(errno));

        int r = slurm_read_node(client, name, &node, error);
        if (r < 0)
                return r;

        const char *hostname = or_else(node.hostname, node.name);
        if (!strcaseeq(without_domain(client->arena, hostname), without_domain(client->arena, host.nodename)))
                return fail(error, -ENXIO, "NodeName= in [Slurm] names %s, which is on the host %s and not on %s", name,
                            hostname, host.nodename);
        return 0;
}

/* With a wrong name we would drain another node, and then change the driver under this one's jobs. */
static int choose_name(const SlurmClient *client, const Slurmd *slurmd, const char *configured, const char **ret,
                       Error *error) {
        Strings names;

        int r = find_names(client, slurmd, &names, error);
        if (r < 0)
                return r;

        if (!configured && names.n != 1)
                return fail(error, -ENXIO, "it has %s node on this host; set NodeName= in [Slurm]",
                            names.n == 0 ? "no" : "more than one");

        *ret = configured ? configured : names.items[0];
        if (names.n == 0)
                return check_hostname(client, *ret, error);
        if (!strings_contain(names, *ret))
                return fail(error, -ENXIO, "NodeName= in [Slurm] names %s, but this host is %s; correct or remove it",
                            *ret, strings_abridge(client->arena, names));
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

static int read_all(const SlurmClient *client, const Slurmd *slurmd, SlurmName name, SlurmFacts *facts, Error *error) {
        const char *node = name.recorded;
        int r;

        if (!node) {
                r = choose_name(client, slurmd, name.configured, &node, error);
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

SlurmFacts slurm_read(const SlurmClient *client, const Slurmd *slurmd, SlurmName name) {
        SlurmFacts facts = {};
        Error error;

        if (read_all(client, slurmd, name, &facts, &error) >= 0)
                return facts;

        return (SlurmFacts){ .error = arena_printf(client->arena, "%s%s", error.message,
                                                   slurmd->runs ? "" : WITHOUT_SLURMD) };
}

int slurm_read_members(const SlurmClient *client, const char *partition, SlurmMembers *ret, Error *error) {
        const char *which = partition ? arena_printf(client->arena, "--partition=%s", partition) : "--all";
        const char *format = SINFO_FORMAT;
        Strings lines;

        int r = slurm_run(client, ARGV("sinfo", "--noheader", "--Node", "--sort=N", which, format), &lines, error);
        if (r < 0)
                return r;
        return slurm_parse_members(client->arena, lines, ret, error);
}
