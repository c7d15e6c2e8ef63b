#include "core/repair/hooks.h"

Strings hooks_environment(const Decision *d, const RepairResult *ending) {
        const Diagnosis *diagnosis = d->f->diagnosis ? d->f->diagnosis : &(Diagnosis){};
        const Record *r = &d->next;
        Result result = ending ? ending->result : r->attempt.ending;
        Remedy remedy = ending        ? ending->tally.remedy :
                        r->attempt.id ? r->attempt.remedy :
                        r->repair.id  ? r->tally.remedy :
                                        diagnosis->remedy;
        const Label variables[] = {
                { "STATE", name_of(&state_names, r->state) },
                { "VERDICT", name_of(&verdict_names, diagnosis->verdict) },
                { "REMEDY", name_of(&remedy_names, remedy) },
                { "LOADED_VERSION", diagnosis->versions.loaded },
                { "TARGET_VERSION", or_else(r->attempt.target, diagnosis->versions.libraries) },
                { "REPAIR", ending ? ending->id : r->repair.id },
                { "RESULT", result == RESULT_NONE ? NULL : name_of(&result_names, result) },
                { "NODE", d->f->cluster.node_name },
        };
        Strings environment = {};

        FOREACH_ELEMENT(variable, variables)
                APPEND(d->arena, environment,
                       arena_printf(d->arena, "LOCKSTEP_%s=%s", variable->key,
                                    text_printable(d->arena, or_else(variable->value, ""))));
        return environment;
}

void hooks_want(Decision *d, HookPhase phase) {
        want(d, (Action){ .type = ACTION_RUN_HOOKS,
                          .target = name_of(&hook_phase_names, phase),
                          .arguments = hooks_environment(d, NULL),
                          .needs_record = phase == HOOK_DRAIN });
}

Status hooks_await(Decision *d, HookPhase phase) {
        const char *name = name_of(&hook_phase_names, phase);
        const Outcome *outcome = facts_outcome(d->f, ACTION_RUN_HOOKS, name);

        /* The hooks are found by the first look, and a restart must not skip them. */
        if (!d->f->kubelet_sought)
                return STATUS_RUNNING;
        if (!hooks_have(&d->f->hooks, phase) || (outcome && outcome->status == STATUS_DONE))
                return STATUS_DONE;

        hooks_want(d, phase);
        if (outcome && outcome->failures > 0)
                stay(d, "Waiting for the %s hooks to pass: %s.", name, outcome->detail);
        else
                stay(d, "Running the %s hooks.", name);
        return outcome ? outcome->status : STATUS_RUNNING;
}
