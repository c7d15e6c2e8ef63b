/* lockstepctl's command line. The options are read first, wherever they stand, into one Invocation. The command is then
 * looked up here or in the table of verbs, and any option that it does not take is refused. A command logs its errors
 * and returns an exit status. With --json, those errors become the one object on standard output. */

#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sentence.h"
#include "base/zone.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/proof/prove.h"
#include "version.h"

/* Set by "tools/package portable", whose program runs on a host where nothing of ours is installed. */
#ifndef PORTABLE
#define PORTABLE 0
#endif
#define PORTABLE_COMMANDS "check users verify report"

/* The options that lift a blocker for one repair. */
#define REPAIR_OPTIONS "disable-eviction evict-bare-pods delete-emptydir-data evict-jobs now reboot reload stop-users"

#define GRACE_SECONDS 2
#define NO_ANSWER "--timeout has passed while waiting for an answer. A request that was sent stands."

typedef struct Subcommand {
        const char *name;
        int (*run)(const Invocation *in);
        const char *options; /* that it takes */
        size_t min_arguments, max_arguments;
} Subcommand;

/* All but the verbs. */
static const Subcommand commands[] = {
        { "status", command_status, "json", 0, 0 },
        { "check", command_check, "json root", 0, 0 },
        { "users", command_users, "json root", 0, 0 },
        { "verify", command_verify, "json busy", 0, 0 },
        { "plan", command_plan, "json root remedy kubeconfig context node " REPAIR_OPTIONS, 0, 0 },
        { "report", command_report, "json root", 1, 1 },
        { "manifest", command_manifest, "json", 0, 0 },
        { "config", command_config, "json root policy", 0, SIZE_MAX },
        { "doctor", command_doctor, "json root kubeconfig context node", 0, 0 },
        { "notice", command_notice, "json root", 0, 0 },
        { "fleet", command_fleet, "json kubeconfig context node slurm undo wait watch timeout " REPAIR_OPTIONS, 0,
          SIZE_MAX },
        { "history", command_history, "json", 0, 0 },
        { "wait", command_wait, "json require-driver timeout", 0, 0 },
};

/* What a verb takes on the command line. */
static const struct {
        const char *usage;
        const char *options;
        size_t min_arguments, max_arguments;
} syntaxes[] = {
        [OPERANDS_NONE] = { "", "", 0, 0 },
        [OPERANDS_OPTIONS] = { "", "yes " REPAIR_OPTIONS, 0, 0 },
        [OPERANDS_REASON_AND_END] = { "[REASON]", "for", 0, SIZE_MAX },
        [OPERANDS_VERSION] = { "VERSION", "", 1, 1 },
        [OPERANDS_VERSION_AND_REASON] = { "VERSION [REASON]", "", 1, SIZE_MAX },
        [OPERANDS_BRIDGE] = { "[off]", "timeout", 0, 1 },
};

static const char help_inspection[] =
        "Usage: lockstepctl [COMMAND] [OPTIONS]\n\n"
        "Diagnose and repair a host whose NVIDIA module and libraries differ.\n\n"
        "Without the service (these change nothing):\n"
        "  check                   Say whether the driver works, and if not, why\n"
        "  users                   List the processes that use the driver\n"
        "  verify                  Run a small CUDA kernel on each GPU that is free\n"
        "  report FILE             Pack the diagnosis, settings and logs into a .tar.gz\n";

static const char help_portable[] = "\nThis portable build has no other commands. Its options are --json, --root DIR\n"
                                    "(not for verify), and --busy to verify the GPUs that are in use too.\n";

static const char help_before_verbs[] = "  plan                    Show what a repair would do, and what blocks it\n"
                                        "  config [FILE]           Show the settings and their sources, or check FILE\n"
                                        "  doctor                  Test the set-up, and say how to fix it\n"
                                        "  notice                  Print two lines if something is wrong\n"
                                        "  manifest                Print the YAML that enrols a cluster\n\n"
                                        "With the service:\n"
                                        "  status                  Show the verdict and the state (the default)\n";

static const char help_after_verbs[] =
        "  wait                    Wait until the host is healthy, or needs a person\n"
        "  history                 Show past repairs\n\n"
        "With an administrator's kubeconfig (those for the whole fleet: also in Slurm):\n"
        "  fleet                   Show each pool's progress, and each node's state\n"
        "  fleet wait              Wait until the rollout ends, or needs a person\n"
        "  fleet history           Show the last attempt of each node\n"
        "  fleet reject VERSION    Likewise approve: as above, for every node\n"
        "  fleet expedite VERSION  Likewise, and with --undo\n"
        "  fleet pause REASON      Start no repair in the cluster\n"
        "  fleet resume            End that pause\n"
        "  fleet release NODE      Go on without a node that will not come back\n"
        "  fleet VERB NODE         As on that node. The verbs are:\n";

static const char help_options[] = "Options:\n"
                                   "  --json                  Print JSON, for an error too\n"
                                   "  --root DIR              Read the host's files, /proc and /sys from DIR\n"
                                   "  --wait                  Show progress until the attempt has ended\n"
                                   "  --watch                 Follow the fleet, with a progress bar for each pool\n"
                                   "  --timeout TIME          Stop waiting after so long, and exit with 4\n"
                                   "  --require-driver        Wait for a driver to be installed, if there is none\n"
                                   "  --yes                   Do not ask before --stop-users or --reboot\n"
                                   "  --for TIME              End the pause after so long\n"
                                   "  --remedy reload|reboot  Plan that remedy, whatever the diagnosis\n"
                                   "  --busy                  Verify the GPUs that are in use too\n"
                                   "  --policy                Check FILE [POOL.conf...] as a cluster's policy\n"
                                   "  --slurm                 Ask Slurm, even if there is a kubeconfig\n"
                                   "  --kubeconfig FILE, --context NAME, --node NAME\n"
                                   "                          Use these instead of what would be found\n"
                                   "  -h, --help, --version\n\n"
                                   "For one repair, retry, rollback or plan:\n"
                                   "  --now                   Do not wait for the window\n"
                                   "  --reboot                Reboot, even if a reload would do\n"
                                   "  --reload                Rehearse a whole repair on a driver that works\n"
                                   "  --stop-users            Stop the units, containers and processes on the driver\n"
                                   "  --evict-jobs            Do not wait for jobs and marked pods\n"
                                   "  --evict-bare-pods       Evict pods that have no controller\n"
                                   "  --delete-emptydir-data  Evict pods that have an emptyDir on disk\n"
                                   "  --disable-eviction      Delete pods, bypassing disruption budgets\n\n"
                                   "Exit status: 0 fine, 1 the command failed, 2 wrong usage or configuration,\n"
                                   "3 a problem was found, 4 it cannot be told now. See lockstepctl(1).\n";

static const struct option long_options[] = {
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { "json", no_argument, NULL, 0 },
        { "wait", no_argument, NULL, 0 },
        { "watch", no_argument, NULL, 0 },
        { "timeout", required_argument, NULL, 0 },
        { "root", required_argument, NULL, 0 },
        { "remedy", required_argument, NULL, 0 },
        { "kubeconfig", required_argument, NULL, 0 },
        { "context", required_argument, NULL, 0 },
        { "node", required_argument, NULL, 0 },
        { "for", required_argument, NULL, 0 },
        { "disable-eviction", no_argument, NULL, 0 },
        { "evict-bare-pods", no_argument, NULL, 0 },
        { "delete-emptydir-data", no_argument, NULL, 0 },
        { "evict-jobs", no_argument, NULL, 0 },
        { "now", no_argument, NULL, 0 },
        { "reboot", no_argument, NULL, 0 },
        { "reload", no_argument, NULL, 0 },
        { "stop-users", no_argument, NULL, 0 },
        { "yes", no_argument, NULL, 0 },
        { "policy", no_argument, NULL, 0 },
        { "busy", no_argument, NULL, 0 },
        { "slurm", no_argument, NULL, 0 },
        { "undo", no_argument, NULL, 0 },
        { "require-driver", no_argument, NULL, 0 },
        {},
};

static void print_help(Arena *arena) {
        fputs(help_inspection, stdout);
        if (PORTABLE) {
                fputs(help_portable, stdout);
                return;
        }

        fputs(help_before_verbs, stdout);
        for (Verb verb = 0; verb < _VERB_MAX; verb++) {
                const VerbTraits *traits = verb_traits(verb);

                if (traits->method)
                        printf("  %-23s %s\n",
                               arena_printf(arena, "%s %s", traits->name, syntaxes[traits->operands].usage),
                               traits->help);
        }
        fputs(help_after_verbs, stdout);
        printf("%26s%s\n\n", "", strings_join(arena, verbs_on_node(arena), ", "));
        fputs(help_options, stdout);
}

static int set_root(Invocation *in, const char *path) {
        _cleanup_(freep) char *real = realpath(path, NULL);
        struct stat st;

        if (!real)
                return log_error(-EINVAL, "Cannot use --root %s: %m.", path);
        if (stat(real, &st) < 0)
                return log_error(-EINVAL, "Cannot use --root %s: %m.", path);
        if (!S_ISDIR(st.st_mode))
                return log_error(-EINVAL, "Cannot use --root %s: it is not a folder.", path);

        in->root.folder = arena_strdup(in->arena, streq(real, "/") ? "" : real);
        return 0;
}

static int set_pause_length(Invocation *in, const char *value) {
        int r = timespan_parse(value, &in->pause_length);
        if (r < 0 || in->pause_length == 0)
                return log_error(-EINVAL, "--for has to be a time span such as 2h, not \"%s\".", value);
        return 0;
}

static int set_timeout(Invocation *in, const char *value) {
        usec_t span;

        int r = timespan_parse(value, &span);
        if (r < 0)
                return log_error(-EINVAL, "--timeout has to be a time span such as 30min, not \"%s\".", value);

        in->deadline = MIN(clock_now(CLOCK_MONOTONIC) + span, USEC_INFINITY);
        return 0;
}

static int set_remedy(Invocation *in, const char *value) {
        if (!matches(value, "reload reboot"))
                return log_error(-EINVAL, "--remedy has to be reload or reboot, not \"%s\".", value);

        in->remedy = (Remedy) value_of(&remedy_names, value);
        return 0;
}

static int set_option(Invocation *in, const char *name, const char *value) {
        bool *repair_option = option_by_name(&in->options, name);

        if (repair_option)
                *repair_option = true;
        else if (streq(name, "json"))
                in->json = true;
        else if (streq(name, "wait"))
                in->wait = true;
        else if (streq(name, "watch"))
                in->watch = true;
        else if (streq(name, "yes"))
                in->yes = true;
        else if (streq(name, "policy"))
                in->policy = true;
        else if (streq(name, "busy"))
                in->busy = true;
        else if (streq(name, "slurm"))
                in->slurm = true;
        else if (streq(name, "undo"))
                in->undo = true;
        else if (streq(name, "require-driver"))
                in->require_driver = true;
        else if (streq(name, "kubeconfig"))
                in->kubeconfig = value;
        else if (streq(name, "context"))
                in->context = value;
        else if (streq(name, "node"))
                in->node = value;
        else if (streq(name, "root"))
                return set_root(in, value);
        else if (streq(name, "for"))
                return set_pause_length(in, value);
        else if (streq(name, "timeout"))
                return set_timeout(in, value);
        else {
                assert(streq(name, "remedy"));
                return set_remedy(in, value);
        }
        return 0;
}

static Subcommand command_of_verb(Arena *arena, const VerbTraits *verb) {
        const char *waiting = verb->result == RESULT_NONE ? "" : "wait timeout";

        return (Subcommand){
                .name = verb->name,
                .run = command_request,
                .options = arena_printf(arena, "json %s %s", waiting, syntaxes[verb->operands].options),
                .min_arguments = syntaxes[verb->operands].min_arguments,
                .max_arguments = syntaxes[verb->operands].max_arguments,
        };
}

static int find_command(Invocation *in, const char *name, Subcommand *ret) {
        FOREACH_ELEMENT(command, commands)
                if (streq(command->name, name)) {
                        *ret = *command;
                        return 0;
                }

        int r = verb_from_name(name);
        if (r < 0)
                return r;

        in->verb = (Verb) r;
        *ret = command_of_verb(in->arena, verb_traits(in->verb));

        if (in->verb == VERB_EXPEDITE && in->undo) {
                in->verb = VERB_EXPEDITE_UNDO;
                ret->options = arena_printf(in->arena, "%s undo", ret->options);
        }
        return 0;
}

static int log_unknown_command(Arena *arena, const char *name) {
        Strings names = {};

        FOREACH_ELEMENT(command, commands)
                APPEND(arena, names, command->name);
        for (Verb verb = 0; verb < _VERB_MAX; verb++)
                if (verb_traits(verb)->method)
                        APPEND(arena, names, verb_traits(verb)->name);

        const char *nearest = text_nearest(arena, name, names);
        if (nearest)
                return log_error(EXIT_USAGE, "There is no command \"%s\"; the nearest is %s. See lockstepctl --help.",
                                 name, nearest);
        return log_error(EXIT_USAGE, "There is no command \"%s\". See lockstepctl --help.", name);
}

static const char *describe_arguments(const Subcommand *command) {
        if (command->min_arguments > 0)
                return "one argument";
        return "no arguments";
}

static bool waits(const Invocation *in, const char *command) {
        if (in->wait || in->watch || matches(command, "wait bridge"))
                return true;
        return streq(command, "fleet") && in->arguments.n > 0 && streq(in->arguments.items[0], "wait");
}

/* Made beforehand, since a signal handler cannot allocate. */
static const char *timeout_json;

static void on_alarm(int number) {
        fd_write_all(STDERR_FILENO, NO_ANSWER "\n", strlen(NO_ANSWER "\n"));
        if (timeout_json)
                fd_write_all(STDOUT_FILENO, timeout_json, strlen(timeout_json));
        _exit(EXIT_UNKNOWN);
}

/* The waits watch --timeout themselves. This ends the program a moment later, if it is stuck in a single call. */
static void arm_timeout(const Invocation *in) {
        if (in->deadline >= USEC_INFINITY)
                return;

        if (in->json) {
                _cleanup_json_ Json *json =
                        codec_encode(&failure_output_schema, &(FailureOutput){ NO_ANSWER, EXIT_UNKNOWN });

                timeout_json = arena_printf(in->arena, "%s\n", json_format(json, false));
        }

        usec_t left = in->deadline - MIN(clock_now(CLOCK_MONOTONIC), in->deadline);

        sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
        alarm((unsigned) MIN(left / USEC_PER_SEC + GRACE_SECONDS, (usec_t) UINT_MAX));
}

static int run_command(Invocation *in, const char *name, Strings given_options) {
        Subcommand command;

        int r = find_command(in, name, &command);
        if (r < 0)
                return log_unknown_command(in->arena, name);
        if (PORTABLE && !matches(name, PORTABLE_COMMANDS))
                return log_error(EXIT_USAGE,
                                 "This portable build has no command %s. For that, install the package gpu-lockstep.",
                                 name);

        /* An option must never be ignored: "repair --root DIR" would repair this machine. */
        FOREACH(option, given_options)
                if (!matches(*option, command.options))
                        return log_error(EXIT_USAGE, "%s does not take --%s. See lockstepctl --help.", name, *option);

        if (strings_contain(given_options, "timeout") && !waits(in, name))
                return log_error(EXIT_USAGE, "--timeout needs --wait. See lockstepctl --help.");

        if (in->arguments.n < command.min_arguments || in->arguments.n > command.max_arguments)
                return log_error(EXIT_USAGE, "%s takes %s. See lockstepctl --help.", name,
                                 describe_arguments(&command));

        arm_timeout(in);
        return command.run(in);
}

/* For what getopt_long() has refused. */
static int log_bad_option(Arena *arena, int c, const char *word) {
        if (c == ':')
                return log_error(-EINVAL, "%s needs a value. See lockstepctl --help.", word);

        /* Within a group of letters, the word has not been passed yet. */
        if (optopt > 0 && !startswith(word, "--"))
                word = arena_printf(arena, "-%c", optopt);
        return log_error(-EINVAL, "The option %s is unknown, ambiguous, or takes no value. See lockstepctl --help.",
                         word);
}

static int run(Invocation *in, int argc, char **argv) {
        Strings given_options = {};
        const char *name = PORTABLE ? "check" : "status";
        bool has_mistake = false;

        /* It reads on after a mistake, since --json may be still to come. */
        for (;;) {
                int i = 0;
                int r;

                int c = getopt_long(argc, argv, ":h", long_options, &i);
                if (c < 0)
                        break;

                if (c == 'h' || c == 'V') {
                        if (has_mistake)
                                continue;
                        if (c == 'h')
                                print_help(in->arena);
                        else
                                puts(VERSION_LINE);
                        return EXIT_SUCCESS;
                }

                if (c == 0) {
                        r = set_option(in, long_options[i].name, optarg);
                        APPEND(in->arena, given_options, long_options[i].name);
                } else
                        r = log_bad_option(in->arena, c, argv[optind - 1]);
                if (r < 0)
                        has_mistake = true;
        }
        if (has_mistake)
                return EXIT_USAGE;

        if (optind < argc) {
                name = argv[optind];
                optind++;
        }
        in->arguments = (Strings){ (const char **) argv + optind, (size_t) (argc - optind) };

        return run_command(in, name, given_options);
}

static int flush_output(void) {
        int r = fflush(stdout);
        if (r == 0 && !ferror(stdout))
                return 0;

        /* A reader that stops early, such as head, needs no message. */
        if (errno == EPIPE)
                return -EPIPE;
        return log_error(-EIO, "Cannot write the output: %m.");
}

int main(int argc, char **argv) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        /* A connection that the API server drops must give an error, and not kill this process. */
        if (signal(SIGPIPE, SIG_IGN) == SIG_ERR)
                return EXIT_FAILURE;

        if (argc == 3 && streq(argv[1], PROOF_CHILD_OPTION))
                prove_as_child(argv[2]);

        zone_prepare();
        Invocation in = { .arena = arena, .root.arena = arena, .deadline = USEC_INFINITY };
        Strings errors = {};

        log_collect_errors(arena, &errors);
        int status = run(&in, argc, argv);
        log_collect_errors(NULL, NULL);

        alarm(0);
        if (in.json && status != EXIT_SUCCESS && errors.n > 0)
                print_encoded(&failure_output_schema,
                              &(FailureOutput){ sentences_join(arena, errors), (uint64_t) status });

        int r = flush_output();
        if (r < 0)
                return EXIT_FAILURE;
        return status;
}
