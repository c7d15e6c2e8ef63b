#include <inttypes.h>

#include "core/pods.h"
#include "core/slots.h"
#include "core/steps.h"

/* udev may be about to load the module, or an administrator may have just removed it to try something. */
#define LOAD_GRACE (30 * USEC_PER_SEC)
/* The package log counts in whole seconds, and a service is stopped a little before its package is logged. */
#define UPGRADE_SLACK (2 * USEC_PER_SEC)
#define DRIVER_MAX_AGE USEC_PER_MINUTE

static bool is_ours_to_apply(Remedy remedy) {
        return remedy == REMEDY_REFRESH || remedy == REMEDY_LOAD || remedy == REMEDY_RELOAD;
}

/* Why no repair is to be made, or NULL. */
static const char *reason_to_rest(Decision *d) {
        const Record *r = &d->next;
        const Diagnosis *diagnosis = d->f->diagnosis;

        if (!is_ours_to_apply(diagnosis->remedy))
                return diagnosis->remedy == REMEDY_NONE ? "" : diagnosis_explain(d->arena, diagnosis);
        if (r->paused)
                return arena_printf(d->arena, "Repairs are paused on this host (%s). To go on: lockstepctl resume",
                                    r->pause_reason);
        if (d->f->settings.mode == MODE_REPORT && !r->repair.requested)
                return "Mode=report, so it is repaired only on request: lockstepctl repair --wait";
        return NULL;
}

State step_idle(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;

        if (!have_driver(d))
                return looking(d);
        if (r->repair.requested)
                return STATE_WAITING;
        if (f->diagnosis->verdict == VERDICT_UNKNOWN)
                return stay(d, "%s", diagnosis_explain(d->arena, f->diagnosis));

        if (f->diagnosis->verdict == VERDICT_OK && f->cluster.node)
                r->gpus_offered = f->cluster.node->gpus;
        if (f->diagnosis->remedy == REMEDY_NONE)
                r->attempts = 0;

        const char *reason = reason_to_rest(d);
        if (streq(reason, "") && f->settings.error)
                return stay(d, "%s. No repair would start until that is mended.", f->settings.error);
        if (reason)
                return stay(d, "%s", reason);

        r->repair = (Repair){ .id = f->fresh_id };
        return STATE_WAITING;
}

bool have_plan_facts(Decision *d, Remedy remedy) {
        const ClusterFacts *c = &d->f->cluster;
        const Source *sources[] = { &c->node_source, &c->policy_source, &c->slot_source, &c->pod_source,
                                    &c->budget_source };

        if (d->f->in_cluster == ANSWER_YES)
                for (size_t i = 0; i < (remedy_disturbs(remedy) ? ELEMENTSOF(sources) : 2); i++)
                        if (!sources[i]->known && !sources[i]->error)
                                return false;
        return have_usage(d);
}

bool blockers_are_confirmed(Decision *d, const Plan *plan) {
        if (!d->f->usage_is_new)
                FOREACH(blocker, plan->blockers)
                        if (streq(blocker->code, BLOCKER_ENDED_POD)) {
                                want(d, (Action){ .type = ACTION_OBSERVE_USAGE });
                                return false;
                        }
        return true;
}

/* Ubuntu's upgrade stops nvidia-persistenced and leaves it so, and a restart during the mismatch fails. A service that
 * a person stopped at another time stays stopped. */
static void adopt_stopped_service(Decision *d, const char *name) {
        const Unit *unit = usage_find_unit(d->f->usage, name);
        const Upgrade *upgrade = &d->f->driver->upgrade;

        if (!unit || unit->active)
                return;
        if (unit->failed || (upgrade->ended > 0 && unit->stopped_at + UPGRADE_SLACK >= upgrade->began &&
                             unit->stopped_at <= upgrade->ended + UPGRADE_SLACK))
                undo_add(d->arena, &d->next,
                         (Undo){ .kind = UNDO_SERVICE, .target = unit->name, .previous = "stopped" });
}

void attempt_aim(Decision *d) {
        const Facts *f = d->f;
        Attempt *attempt = &d->next.attempt;

        attempt->from = or_else(attempt->from, f->diagnosis->versions.loaded);
        attempt->target = or_else(f->diagnosis->versions.libraries, attempt->target);
        attempt->ending = RESULT_NONE;
        attempt->counted = attempt->recreation_planned = false;
}

void attempt_count(Decision *d) {
        Record *r = &d->next;

        if (r->attempt.counted)
                return;

        r->attempts = streq(r->attempts_target, r->attempt.target) ? r->attempts + 1 : 1;
        r->attempts_target = r->attempt.target;
        r->attempt.counted = true;
}

static State begin(Decision *d, const Plan *plan, Options options, const Slot *slot) {
        const Facts *f = d->f;
        Record *r = &d->next;

        r->repair.options = options;
        r->attempt = (Attempt){ .id = f->fresh_id, .remedy = plan->remedy, .modules = plan->modules };
        attempt_aim(d);

        FOREACH(gpu, f->driver->gpus)
                r->attempt.gpus += !gpu->dead && (f->driver->loaded ? streq(gpu->driver, "nvidia") : !gpu->driver);

        if (plan->remedy != REMEDY_REFRESH) {
                if (f->driver->has_switch)
                        adopt_stopped_service(d, "nvidia-fabricmanager.service");
                adopt_stopped_service(d, "nvidia-persistenced.service");
        }

        if (!remedy_disturbs(plan->remedy)) {
                attempt_count(d);
                return STATE_RELOADING;
        }
        if (!slot)
                return STATE_QUIESCING;

        r->attempt.node_uid = f->cluster.node->uid;
        r->attempt.slot_name = slot->name;
        r->attempt.slot_uid = slot->uid;
        return STATE_DRAINING;
}

State step_waiting(Decision *d) {
        const Facts *f = d->f;
        Record *r = &d->next;
        const Slot *slot = NULL;

        if (!have_driver(d))
                return looking(d);
        if (f->diagnosis->verdict == VERDICT_UNKNOWN)
                return stay(d, "%s", diagnosis_explain(d->arena, f->diagnosis));

        Remedy remedy = f->diagnosis->remedy;
        const char *rest = reason_to_rest(d);
        if (rest)
                return finish(d, remedy == REMEDY_NONE ? RESULT_NOT_NEEDED : RESULT_NOT_POSSIBLE,
                              or_else(rest, "There is nothing to repair."));

        if (r->attempts >= ATTEMPTS_MAX && streq(r->attempts_target, f->diagnosis->versions.libraries))
                return stay(d, "%" PRIu64 " attempts have not mended it. %s To try again: lockstepctl retry",
                            r->attempts, or_else(r->repair.setback, ""));
        if (!rested(d))
                return stay(d, "%s It will be tried again, or at once with: lockstepctl repair", r->repair.setback);
        if (remedy == REMEDY_LOAD && !r->repair.requested && !expired(d, LOAD_GRACE))
                return stay(d, "The module will be loaded in half a minute, unless something else does it first.");

        if (!have_plan_facts(d, remedy))
                return looking(d);

        Options options = r->repair.options;
        options.evict_jobs |= expired(d, f->settings.wait_for_jobs);

        Plan plan = plan_make(d->arena, f, remedy, options);
        if (!blockers_are_confirmed(d, &plan))
                return looking(d);
        if (plan.blocked) {
                d->blockers = plan.blockers;
                wake_at(d, f->usage_seen + poll_interval(d, 3 * USEC_PER_SEC));
                return stay(d, "%s", blocker_explain(d->arena, plan.blockers.items));
        }

        if (f->in_cluster == ANSWER_YES && remedy_disturbs(remedy) && !slot_acquire(d, &slot))
                return looking(d);
        /* A package run sends no hint until its first step is over, so after a long wait we look once more. */
        if (f->uptime > f->driver_seen + DRIVER_MAX_AGE) {
                want(d, (Action){ .type = ACTION_OBSERVE_DRIVER });
                return looking(d);
        }
        return begin(d, &plan, options, slot);
}
