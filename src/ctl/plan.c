#include <stdio.h>

#include "base/log.h"
#include "core/plan/pods.h"
#include "core/repair/goal.h"
#include "core/repair/rehearsal.h"
#include "core/upgrade/expedite.h"
#include "core/upgrade/packages.h"
#include "core/upgrade/rejection.h"
#include "core/upgrade/upgrade.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "ctl/site.h"
#include "host/observe.h"
#include "kube/eviction.h"
#include "store/record-file.h"
#include "store/status.h"

/* A plan, and what is shown beside it. */
typedef struct PlanView {
        const Plan *plan;
        const Goal *goal;
        Strings armed;
        usec_t bridged_since;
        const Rejection *rejection; /* of the driver behind the gate */
        const char *no_way_back;
} PlanView;

static void print_pods(Arena *arena, const Plan *plan) {
        Table table = { .arena = arena };

        ADD_ROW(&table, "POD", "ACTION", "REASON");
        FOREACH(pod, plan->pods) {
                const char *name = arena_printf(arena, "%s/%s", pod->namespace, pod->name);

                ADD_ROW(&table, name, name_of(&pod_action_names, pod->action), pod->reason);
        }
        print_table(&table);
}

/* What a rollback or the gate adds to the remedy. */
static void print_goal(Arena *arena, const Plan *plan, const Goal *goal) {
        if (plan->rollback && !plan->upgrade)
                print_field("Loads", COLOUR_WARNING,
                            arena_printf(arena, "the kept driver %s: this is a rollback", goal->name));
        else if (plan->rollback)
                print_field("Installs", COLOUR_WARNING,
                            arena_printf(arena, "the saved packages of %s: this is a rollback", goal->name));
        else if (goal->options.under_bridge)
                print_field(
                        "Installs", COLOUR_NONE,
                        "the packages behind the gate, under the bridge: jobs go on, and the driver is changed later");
        else if (plan->upgrade)
                print_field("Installs", COLOUR_NONE, "the packages behind the gate");
}

static void print_steps(Arena *arena, const Plan *plan) {
        FOREACH(container, plan->containers)
                print_field("Stops", COLOUR_NONE, arena_printf(arena, "container %s", container->name));
        FOREACH(process, plan->processes)
                print_field("Ends", COLOUR_WARNING, process->name);
        FOREACH(job, plan->jobs)
                print_field("Ends", COLOUR_WARNING, job->name);
        print_field("Stops", COLOUR_NONE, strings_join(arena, plan->units, " "));
        print_field("Unloads", COLOUR_NONE, strings_join(arena, plan->modules, " "));
}

static void print_plan(Arena *arena, const PlanView *view) {
        const Plan *plan = view->plan;

        print_field("Remedy", COLOUR_NONE, name_of(&remedy_names, plan->remedy));
        if (plan->blocked)
                print_field("Blocked", COLOUR_BAD, "yes");
        else
                print_field("Blocked", COLOUR_GOOD, "no");
        print_armed(arena, view->armed);

        if (plan->bridged)
                print_field("Bridge", COLOUR_WARNING,
                            arena_printf(arena, "in use since %s", with_age(arena, view->bridged_since)));
        if (view->rejection)
                print_field("Rejected", COLOUR_NONE, rejection_explain(arena, view->rejection));

        print_goal(arena, plan, view->goal);
        print_steps(arena, plan);
        print_field("Warning", COLOUR_WARNING, view->no_way_back);
        print_blockers(plan->blockers);

        if (plan->pods.n > 0) {
                putchar('\n');
                print_pods(arena, plan);
        }
}

static void print_plan_json(const PlanView *view) {
        const Plan *plan = view->plan;
        PlanOutput output = {
                .remedy = plan->remedy,
                .blocked = plan->blocked,
                .pods = { plan->pods.items, plan->pods.n },
                .units = plan->units,
                .modules = plan->modules,
                .blockers = plan->blockers,
                .upgrade = plan->upgrade,
                .rollback = plan->rollback,
                .containers = plan->containers,
                .processes = plan->processes,
                .jobs = plan->jobs,
                .armed = view->armed,
                .warning = view->no_way_back,
        };

        print_encoded(&plan_output_schema, &output);
}

/* The service's record says what is armed, what is rejected, and whether a rollback is due. */
static int read_record(const Invocation *in, Record *ret) {
        Error error;

        int r = record_load(&in->root, ret, &error);
        if (r < 0)
                log_warning("Cannot read %s: %s. Options that are armed are not in this plan. To see them: lockstepctl "
                            "status",
                            record_path(in->arena), error.message);
        return r;
}

/* The record is NULL for whoever may not read it. */
static void add_service_blockers(const Invocation *in, const Record *record, Plan *plan) {
        ServiceStatus story = story_load(&in->root);

        if (record) {
                story.repair_command = repair_command(in->arena, record);
                story.blockers = blockers_of_service(in->arena, record, plan->remedy, story.blockers);
        }

        /* The state is not the record's: with no service, an attempt is not going anywhere. */
        plan_add_service_blockers(in->arena, plan, story.blockers, story.state, story.repair_command);
}

/* Adds the answers to the site's facts. Whoever may read the cluster, but not evict, still gets a plan. */
static void try_evictions(Arena *arena, Site *site, const Plan *plan) {
        const char *failure = NULL;
        Facts *f = &site->facts;
        PodRefs pods = {};

        FOREACH(entry, plan->pods)
                if (pod_needs_dry_run(entry))
                        APPEND(arena, pods, entry->pod);

        f->outcomes = eviction_try_all(arena, &site->access.source, pods);

        FOREACH(outcome, f->outcomes)
                if (outcome->status == STATUS_FAILED)
                        failure = outcome->detail;
        if (failure)
                log_warning("Cannot try the evictions, so an admission webhook may still refuse one. %s.", failure);
}

int command_plan(const Invocation *in) {
        _cleanup_(site_done) Site site = site_read(in);
        Facts *f = &site.facts;

        /* A mistake in the host's own files is an error. One in the cluster's policy is a blocker like any other. */
        if (site.own_mistake)
                return log_error(EXIT_USAGE, "%s.", site.own_mistake);

        DriverFacts driver = observe_driver(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);
        if (f->settings.follow_reboot_required)
                driver.reboot_required = observe_reboot_request(&in->root);

        const char *refusal = gate_refusal(in->arena, &driver.pending);
        if (refusal && f->settings.upgrades == UPGRADES_GATE)
                log_warning("%s", refusal);

        Usage usage = observe_usage(&in->root, f->settings.stop_units);
        f->driver = &driver;
        f->diagnosis = &diagnosis;
        f->usage = &usage;
        f->now = clock_now(CLOCK_REALTIME);
        f->zone = zone_read(in->arena, f->settings.time_zone, f->now);

        Record stored = {};
        bool has_record = read_record(in, &stored) >= 0;
        Record record = { .repair = { .options = stored.repair.options, .pinned = usage_unexplained_module(&usage) },
                          .attempt.fleet.node.returning = stored.attempt.fleet.node.returning,
                          .attempt.fleet.slurm.stops_slurmd = stored.attempt.fleet.slurm.stops_slurmd,
                          .attempt.jobs_overdue = stored.attempt.jobs_overdue,
                          .rejections = stored.rejections,
                          .expedited = stored.expedited,
                          .fleet_expedited = stored.fleet_expedited,
                          .proven = stored.proven,
                          .in_domain = stored.in_domain,
                          .rollback = stored.rollback };
        Strings armed = options_list(in->arena, stored.repair.options);
        options_arm(&record.repair.options, in->options);
        expedite_listen(in->arena, f, &record);

        const char *no_rehearsal = rehearsal_blocker(in->arena, f, &record);
        if (no_rehearsal)
                return log_error(EXIT_PROBLEM, "%s", no_rehearsal);

        Goal goal = goal_for(in->arena, f, &record);
        if (in->remedy != REMEDY_NONE)
                goal.remedy = in->remedy;

        if (f->in_slurm && (remedy_disturbs(goal.remedy) || goal.options.candidate))
                f->slurm = site_read_slurm(&site, &in->root);

        Plan plan = plan_make(in->arena, f, goal.remedy, goal.options);
        if (site.cluster && !goal.options.disable_eviction) {
                try_evictions(in->arena, &site, &plan);
                plan = plan_make(in->arena, f, goal.remedy, goal.options);
        }
        add_service_blockers(in, has_record ? &stored : NULL, &plan);

        const PlanView view = {
                .plan = &plan,
                .goal = &goal,
                .armed = armed,
                .bridged_since = driver.bridge.since,
                .rejection = rejection_of_pending(&record, &driver),
                .no_way_back = way_back_explain_absence(in->arena, f, &record),
        };
        if (in->json)
                print_plan_json(&view);
        else
                print_plan(in->arena, &view);

        if (plan.uncertain)
                return EXIT_UNKNOWN;
        if (plan.blocked)
                return EXIT_PROBLEM;
        return EXIT_SUCCESS;
}
