#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "core/repair/rejection.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "ctl/site.h"
#include "host/observe.h"
#include "store/record-file.h"

int command_check(const Invocation *in) {
        DriverFacts driver = observe_driver(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);

        if (in->json)
                print_json(codec_encode(&diagnosis_schema, &diagnosis));
        else {
                print_diagnosis(&diagnosis);
                print_findings(&diagnosis);
        }

        if (diagnosis.verdict == VERDICT_UNKNOWN)
                return EXIT_UNKNOWN;
        return verdict_is_failing(diagnosis.verdict) ? EXIT_PROBLEM : EXIT_SUCCESS;
}

static void print_users(Arena *arena, const UserList *list) {
        Strings cells = {};

        ADD_ROW(arena, &cells, "PID", "COMMAND", "HOW", "WHAT");
        FOREACH(user, list->users) {
                const char *owner = user_owner(arena, user);

                ADD_ROW(arena, &cells, arena_printf(arena, "%" PRIu64, user->pid), user->comm,
                        name_of(&use_names, user->use),
                        owner ? arena_printf(arena, "%s, in %s", user->path, owner) : user->path);
        }

        if (list->users.n > 0)
                print_table(arena, cells, 4);
        else if (list->complete)
                puts("No process uses the driver.");

        if (list->unexplained)
                log_warning("%s has references that no process explains.", list->unexplained);
        if (!list->complete)
                log_warning("There may be more: cannot read %s%s.", list->unreadable.items[0],
                            list->unreadable.n > 1 ? arena_printf(arena, " and %zu others", list->unreadable.n - 1) :
                                                     "");
}

int command_users(const Invocation *in) {
        Usage usage = observe_usage(&in->root, (Strings){});
        const LoadedModule *pinned = usage_unexplained_module(&usage);
        UserList list = { { usage.users.items, usage.users.n },
                          usage.unreadable.n == 0,
                          usage.unreadable,
                          pinned ? pinned->name : NULL };

        if (in->json)
                print_json(codec_encode(&user_list_schema, &list));
        else
                print_users(in->arena, &list);
        return list.complete ? EXIT_SUCCESS : EXIT_UNKNOWN;
}

static void print_plan(Arena *arena, const Plan *plan, Strings armed, const Rejection *rejection) {
        Strings cells = {};

        print_field("Remedy", COLOUR_NONE, name_of(&remedy_names, plan->remedy));
        print_field("Blocked", plan->blocked ? COLOUR_BAD : COLOUR_GOOD, plan->blocked ? "yes" : "no");
        print_armed(arena, armed);
        print_field("Rejected", COLOUR_NONE, rejection ? rejection_explain(arena, rejection) : NULL);
        print_field("Installs", COLOUR_NONE, plan->upgrade ? "the packages behind the gate" : NULL);
        FOREACH(container, plan->containers)
                print_field("Stops", COLOUR_NONE, arena_printf(arena, "container %s", container->name));
        FOREACH(process, plan->processes)
                print_field("Ends", COLOUR_WARNING, process->name);
        print_field("Stops", COLOUR_NONE, strings_join(arena, plan->units, " "));
        print_field("Unloads", COLOUR_NONE, strings_join(arena, plan->modules, " "));
        print_blockers(plan->blockers);

        ADD_ROW(arena, &cells, "POD", "ACTION", "REASON");
        FOREACH(pod, plan->pods)
                ADD_ROW(arena, &cells, arena_printf(arena, "%s/%s", pod->namespace, pod->name),
                        name_of(&pod_action_names, pod->action), pod->reason);
        if (plan->pods.n > 0) {
                putchar('\n');
                print_table(arena, cells, 3);
        }
}

/* The service's record says what is armed and what is rejected. */
static Record read_record(const Invocation *in) {
        Record record = {};
        Error error;

        if (record_load(&in->root, &record, &error) < 0)
                log_warning("Cannot read %s: %s. Options that are armed are not in this plan; lockstepctl status shows "
                            "them.",
                            record_path(in->arena), error.message);
        return record;
}

int command_plan(const Invocation *in) {
        _cleanup_(site_done) Site site = site_read(in);
        Facts *f = &site.facts;

        /* A mistake in the policy is a blocker like any other. */
        if (f->settings.error && !site.cluster)
                return log_error(EXIT_USAGE, "%s.", f->settings.error);

        DriverFacts driver = observe_driver(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);
        if (f->settings.follow_reboot_required)
                driver.reboot_required = observe_reboot_request(&in->root);

        Usage usage = observe_usage(&in->root, f->settings.stop_units);
        f->driver = &driver;
        f->diagnosis = &diagnosis;
        f->usage = &usage;
        f->now = clock_now(CLOCK_REALTIME);
        f->zone = zone_read(in->arena, f->settings.time_zone, f->now);

        Record stored = read_record(in);
        Record record = { .repair = { .options = stored.repair.options, .pinned = usage_unexplained_module(&usage) },
                          .rejections = stored.rejections };
        Strings armed = options_list(in->arena, stored.repair.options);
        options_arm(&record.repair.options, in->options);

        Goal goal = goal_for(in->arena, f, &record);
        Plan plan = plan_make(in->arena, f, in->remedy == REMEDY_NONE ? goal.remedy : in->remedy, goal.options);
        if (stored.state == STATE_FAILED)
                plan_advise_retry(in->arena, &plan);

        if (in->json) {
                Json *json = codec_encode(&plan_schema, &plan);

                json_set_strings(json, "armed", armed);
                print_json(json);
        } else
                print_plan(in->arena, &plan, armed, rejection_of_pending(&record, &driver));
        return plan.uncertain ? EXIT_UNKNOWN : plan.blocked ? EXIT_PROBLEM : EXIT_SUCCESS;
}
