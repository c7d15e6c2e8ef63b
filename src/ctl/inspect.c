#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "host/kubelet.h"
#include "host/observe.h"
#include "host/report.h"
#include "kube/cluster.h"
#include "store/config.h"
#include "store/paths.h"
#include "store/schemas.h"

static void add_row(Arena *arena, Strings *cells, const char *const *row) {
        for (; *row; row++)
                APPEND(arena, *cells, *row);
}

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
        return diagnosis.verdict == VERDICT_MISMATCH || diagnosis.verdict == VERDICT_BROKEN ? EXIT_PROBLEM :
                                                                                              EXIT_SUCCESS;
}

static void print_users(Arena *arena, const UserList *list) {
        Strings cells = {};

        add_row(arena, &cells, ARGV("PID", "COMMAND", "HOW", "WHAT"));
        FOREACH(user, list->users) {
                const char *owner = user_owner(arena, user);

                add_row(arena, &cells,
                        ARGV(arena_printf(arena, "%" PRIu64, user->pid), user->comm, name_of(&use_names, user->use),
                             owner ? arena_printf(arena, "%s, in %s", user->path, owner) : user->path));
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

static void print_plan(Arena *arena, const Plan *plan) {
        Strings cells = {};

        print_field("Remedy", COLOUR_NONE, name_of(&remedy_names, plan->remedy));
        print_field("Blocked", plan->blocked ? COLOUR_BAD : COLOUR_GOOD, plan->blocked ? "yes" : "no");
        print_field("Stops", COLOUR_NONE, strings_join(arena, plan->units, " "));
        print_field("Unloads", COLOUR_NONE, strings_join(arena, plan->modules, " "));
        print_blockers(plan->blockers);

        add_row(arena, &cells, ARGV("POD", "ACTION", "REASON"));
        FOREACH(pod, plan->pods)
                add_row(arena, &cells,
                        ARGV(arena_printf(arena, "%s/%s", pod->namespace, pod->name),
                             name_of(&pod_action_names, pod->action), pod->reason));
        if (plan->pods.n > 0) {
                putchar('\n');
                print_table(arena, cells, 3);
        }
}

static Cluster *read_cluster(const Invocation *in, const Settings *settings, const Kubelet *kubelet) {
        /* One that the user names lies outside --root. */
        KubeSource source = { in->kubeconfig ? NULL : in->root.folder,
                              or_else(in->kubeconfig, or_else(settings->kubeconfig, kubelet->kubeconfig)),
                              in->context };

        return cluster_read(&(ClusterAccess){ source, or_else(in->node, settings->node_name) });
}

int command_plan(const Invocation *in) {
        _cleanup_(cluster_freep) Cluster *cluster = NULL;
        Layers layers = config_read(&in->root, CONFIGURATION_DIRECTORY);
        Facts f = { .settings = config_merge(in->arena, NULL, layers) };

        if (f.settings.error)
                return log_error(EXIT_USAGE, "%s.", f.settings.error);

        DriverFacts driver = observe_driver(&in->root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);
        Kubelet kubelet = kubelet_find(&in->root);

        f.in_cluster = in->kubeconfig || in->node ? ANSWER_YES : cluster_membership(&f.settings, &kubelet);
        if (f.in_cluster == ANSWER_YES) {
                cluster = read_cluster(in, &f.settings, &kubelet);
                f.cluster = cluster_facts(cluster, in->arena);
                f.settings = config_merge(in->arena, f.cluster.policy, layers);
        }

        Usage usage = observe_usage(&in->root, f.settings.stop_units);
        f.driver = &driver;
        f.diagnosis = &diagnosis;
        f.usage = &usage;

        Plan plan = plan_make(in->arena, &f, in->remedy == REMEDY_NONE ? diagnosis.remedy : in->remedy, in->options);
        if (in->json)
                print_json(codec_encode(&plan_schema, &plan));
        else
                print_plan(in->arena, &plan);
        return plan.uncertain ? EXIT_UNKNOWN : plan.blocked ? EXIT_PROBLEM : EXIT_SUCCESS;
}

int command_report(const Invocation *in) {
        Sightings sightings = {};
        const Root root = { .arena = in->arena, .folder = in->root.folder, .sightings = &sightings };
        const char *path = in->arguments.items[0];
        Error error;

        DriverFacts driver = observe_driver(&root);
        Diagnosis diagnosis = diagnose(in->arena, &driver);

        /* For what the files cannot show: nvidia-smi, live locks, and what could not be read. */
        _cleanup_json_ Json *json = codec_encode(&diagnosis_schema, &diagnosis);
        root_note(&root, "/lockstepctl-check.json", json_format(json, true));

        if (report_write(sightings, path, &error) < 0)
                return log_error(EXIT_FAILURE, "No report was written: %s.", error.message);

        if (in->json) {
                Json *result = must(json_object_new_object());

                json_set_string(result, "file", path);
                print_json(result);
        } else
                printf("Wrote %s. Unpack it with tar -xf, then run: lockstepctl check --root FOLDER\n",
                       text_printable(in->arena, path));

        FOREACH(file, driver.unreadable)
                log_warning("It lacks %s: %s.", file->path, file->cause);
        return EXIT_SUCCESS;
}
