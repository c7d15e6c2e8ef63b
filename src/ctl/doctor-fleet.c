#include "ctl/doctor.h"
#include "fleetlock/client.h"
#include "host/identity.h"
#include "host/slurmd.h"
#include "slurm/call.h"
#include "slurm/read.h"

static void examine_unmanaged_slurmd(Doctor *d) {
        if (!slurmd_find(d->root).runs)
                return;

        if (hooks_declare(&d->site->facts.hooks, HOOK_DRAIN))
                doctor_note(d, "slurm", HEALTH_OK, NULL, "It is left to the drain hooks.");
        else
                doctor_note(d, "slurm", HEALTH_WARNING,
                            "Set Enabled=auto in [Slurm], or install a hook that declares the phase drain.",
                            "slurmd runs and nothing drains the node, so no reload or reboot starts.");
}

static void examine_slots(Doctor *d, const SlurmFacts *slurm) {
        const Settings *settings = &d->site->facts.settings;
        SlurmSlots slots = reservations_to_slots(d->arena, slurm->reservations);
        usec_t now = clock_now(CLOCK_REALTIME);
        Strings failures = {};

        FOREACH(slot, slots)
                if (slot_has_failed(slot, now))
                        APPEND(d->arena, failures, slurm_slot_describe_failure(d->arena, slot));

        if (failures.n >= settings->halt_after_failures)
                doctor_note(d, "slurm-slots", HEALTH_WARNING, "For the nodes' reasons: lockstepctl fleet --slurm",
                            "The rollout has halted, since %s.", strings_abridge(d->arena, failures));
        else
                doctor_note(d, "slurm-slots", HEALTH_OK, NULL, "Reservations limit the pool %s.", settings->pool);
}

static void examine_pool_size(Doctor *d) {
        const char *pool = d->site->facts.settings.pool;
        SlurmClient client = site_slurm_client(d->root);
        const char *count;
        Error error;

        if (slurm_call(&client, &(SlurmCall){ SLURM_COUNT, "", .operand = pool }, &count, &error) < 0)
                doctor_note(d, "slurm-pool", HEALTH_ERROR, "Check that sinfo works.", "Cannot count its nodes: %s.",
                            error.message);
        else if (streq(count, "0"))
                doctor_note(d, "slurm-pool", HEALTH_WARNING,
                            "Set Pool= to a partition, or MaxUnavailable= to a number.",
                            "Slurm has no GPU node for the pool %s, so a percentage allows one node.", pool);
        else
                doctor_note(d, "slurm-pool", HEALTH_OK, NULL, "GPU nodes in it: %s.", count);
}

void doctor_examine_slurm(Doctor *d) {
        const Facts *f = &d->site->facts;

        if (!f->in_slurm) {
                examine_unmanaged_slurmd(d);
                return;
        }

        const SlurmFacts *slurm = site_read_slurm(d->site, d->root);
        if (slurm->error) {
                doctor_note(d, "slurm", HEALTH_ERROR, "No reload or reboot starts until scontrol show node works here.",
                            "Cannot ask Slurm: %s.", slurm->error);
                return;
        }

        if (slurm->node.invalid)
                doctor_note(d, "slurm", HEALTH_WARNING,
                            "A repair ends that. If the driver works already: systemctl restart slurmd",
                            "The node %s is INVALID_REG: %s.", slurm->node.name,
                            or_else(slurm->node.reason, "no reason"));
        else
                doctor_note(d, "slurm", HEALTH_OK, NULL, "The controller knows this host as %s.", slurm->node.name);

        if (f->in_cluster == ANSWER_YES || f->settings.lock_url)
                return;

        examine_slots(d, slurm);
        if (f->settings.max_unavailable.percent)
                examine_pool_size(d);
}

void doctor_examine_lock(Doctor *d) {
        const Facts *f = &d->site->facts;
        const Settings *settings = &f->settings;
        bool has_limit = settings->max_unavailable.number > 1 || settings->max_unavailable.percent;
        Error error;

        if (has_limit && f->in_cluster == ANSWER_NO && (settings->lock_url || !f->in_slurm))
                doctor_note(d, "fleet-limit", HEALTH_WARNING, "Remove it. A FleetLock server has its own limit.",
                            "MaxUnavailable= has no effect: it is for Kubernetes, and for Slurm's reservations.");

        if (!settings->lock_url)
                return;

        /* To free a lock that nobody holds tests the server and the group, and changes nothing. */
        const char *id = or_else(settings->lock_id, host_identify(d->arena));
        const FleetLock lock = { settings->lock_url, settings->pool, arena_printf(d->arena, "%s-doctor", id) };

        if (fleetlock_free(&lock, &error) < 0)
                doctor_note(d, "lock", HEALTH_ERROR, "Check the server, and LockURL= and Pool=.", "%s.", error.message);
        else
                doctor_note(d, "lock", HEALTH_OK, NULL, "The server knows the group %s. This host's ID is %s.",
                            lock.group, id);
}
