/* A hook is an executable in hooks.d. It is run with the phase as its argument, in every phase unless a comment
 * "lockstep-phases:" in it names some. Exit status 0 passes, EX_TEMPFAIL means "not yet", and any other is a
 * failure. Hooks run as root, so one that anybody else could change is refused. */

#include <stdio.h>
#include <sysexits.h>

#include "base/private.h"
#include "base/process.h"
#include "host/hooks.h"

#define HOOK_TIMEOUT (5 * USEC_PER_MINUTE)
#define LEFTOVERS ".* *~ *.bak *.dpkg-* *.rpmnew *.rpmsave *.rpmorig"
#define DECLARATION "lockstep-phases:"

typedef struct Hook {
        const char *path;
        Strings phases; /* in which it runs */
        bool declares_phases;
        const char *refusal, *advice;
} Hook;

typedef LIST(Hook) HookList;

static bool is_protected(const Root *root, const char *path) {
        struct stat st;

        if (root_stat(root, path, &st) < 0)
                return false;
        if (st.st_uid != 0 && st.st_uid != geteuid())
                return false;
        if (!(st.st_mode & (S_IWGRP | S_IWOTH)))
                return true;

        /* In a sticky folder nobody can replace another user's file, but anybody can add a hook. */
        bool is_sticky_folder = S_ISDIR(st.st_mode) && (st.st_mode & S_ISVTX);
        return is_sticky_folder && !endswith(path, "/hooks.d");
}

/* The file, or the nearest folder above it, that others can write to. Such a folder lets them replace the file. */
static const char *writable_part(const Root *root, const char *path) {
        char *part = arena_strdup(root->arena, path);

        for (;;) {
                char *slash = strrchr(part, '/');
                if (!slash)
                        return NULL;
                if (!is_protected(root, part))
                        return part;

                *slash = '\0';
        }
}

/* What follows "lockstep-phases:", or NULL if the hook has no such line. */
static const char *read_declaration(const Root *root, const char *path) {
        Strings lines = {};

        root_grep(root, path, "#*" DECLARATION "*", &lines);
        if (lines.n == 0)
                return NULL;

        const char *declaration = strstr(lines.items[0], DECLARATION);
        assert(declaration);
        return declaration + strlen(DECLARATION);
}

static Hook hook_read(const Root *root, const char *path, const char *resolved) {
        const char *declaration = read_declaration(root, resolved);
        Hook hook = { .path = path, .phases = hook_phases(), .declares_phases = declaration };

        if (declaration)
                hook.phases = text_split(root->arena, text_lower(root->arena, declaration), WHITESPACE ",;");

        FOREACH(phase, hook.phases)
                if (value_of(&hook_phase_names, *phase) < 0) {
                        hook.refusal = arena_printf(root->arena, "%s names the unknown phase \"%s\"", path, *phase);
                        hook.advice =
                                arena_printf(root->arena, "Correct its line \"" DECLARATION "\". The phases are %s.",
                                             strings_join(root->arena, hook_phases(), ", "));
                }

        const char *writable = writable_part(root, path);
        if (!writable)
                writable = writable_part(root, resolved);

        if (!writable)
                return hook;

        hook.refusal = arena_printf(root->arena, "%s can be changed by others than root", path);
        if (!streq(writable, path))
                hook.refusal = arena_printf(root->arena, "%s, through %s", hook.refusal, writable);
        hook.advice = arena_printf(root->arena, "Make %s root's alone (chown root, chmod go-w), or remove the hook.",
                                   writable);
        return hook;
}

static HookList hooks_list(const Root *root, const char *configuration_directory) {
        const char *folder = arena_printf(root->arena, "%s/hooks.d", configuration_directory);
        HookList hooks = {};
        Strings names = {};

        int r = root_list(root, folder, "*", &names);
        if (r == -ENOENT)
                return hooks;
        if (r < 0) {
                const char *refusal = arena_printf(root->arena, "%s cannot be read (%s)", folder, describe_errno(r));

                APPEND(root->arena, hooks,
                       { .path = folder, .refusal = refusal, .advice = "Make it a folder that root can read." });
                return hooks;
        }

        FOREACH(name, names) {
                const char *path = arena_printf(root->arena, "%s/%s", folder, *name);
                const char *resolved;
                struct stat st;

                if (matches(*name, LEFTOVERS))
                        continue;

                r = root_resolve(root, path, &resolved);
                if (r >= 0)
                        r = root_stat(root, resolved, &st);
                if (r < 0) {
                        const char *refusal = arena_printf(root->arena, "%s leads to no file", path);

                        APPEND(root->arena, hooks,
                               { .path = path, .refusal = refusal, .advice = "Correct the link, or remove it." });
                        continue;
                }

                if (S_ISREG(st.st_mode) && (st.st_mode & S_IXUSR))
                        APPEND(root->arena, hooks, hook_read(root, path, resolved));
        }
        return hooks;
}

Hooks hooks_find(const Root *root, const char *configuration_directory) {
        HookList all = hooks_list(root, configuration_directory);
        Hooks hooks = {};

        FOREACH(hook, all) {
                if (hook->refusal)
                        APPEND(root->arena, hooks.refused, { hook->path, hook->refusal, hook->advice });
                FOREACH(phase, hook->phases) {
                        strings_add(root->arena, &hooks.phases, *phase);
                        if (hook->declares_phases)
                                strings_add(root->arena, &hooks.declared, *phase);
                }
        }
        return hooks;
}

static Status hook_run(Arena *arena, const Hook *hook, const char *phase, Strings environment, Error *error) {
        const Command command = {
                .argv = ARGV(hook->path, phase),
                .environment = strings_argv(arena, environment),
                .timeout = HOOK_TIMEOUT,
        };
        Exit exit;

        if (hook->refusal) {
                error_format(error, "%s", hook->refusal);
                return STATUS_FAILED;
        }

        int r = process_run(arena, &command, &exit);
        if (r < 0) {
                error_format(error, "%s cannot be started: %s", hook->path, strerror(-r));
                return STATUS_FAILED;
        }

        if (!isempty(exit.output))
                fprintf(stderr, "%s %s: %s\n", text_printable(arena, hook->path), phase,
                        text_printable(arena, text_excerpt(arena, exit.output)));
        if (exit.status == 0)
                return STATUS_DONE;

        /* Its output may hold a token. */
        const char *without_output =
                exit_describe(arena, &(Exit){ .status = exit.status, .timed_out = exit.timed_out, .output = "" });
        const char *ending =
                text_private(arena, arena_printf(arena, "%s.", without_output), exit_describe(arena, &exit));

        error_format(error, "%s %s", hook->path, ending);
        return exit.status == EX_TEMPFAIL ? STATUS_DEFERRED : STATUS_FAILED;
}

Status hooks_run(const char *configuration_directory, const char *phase, Strings variables, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        HookList all = hooks_list(&(Root){ .arena = arena }, configuration_directory);
        Strings environment = strings_of(arena, ARGV("PATH=" SYSTEM_PATH));
        /* One hook's failure must not keep the others from giving the node back, or from being notified. */
        bool runs_all = matches(phase, "restore notify");
        Status result = STATUS_DONE;

        FOREACH(variable, variables)
                if (startswith(*variable, "LOCKSTEP_"))
                        APPEND(arena, environment, *variable);

        FOREACH(hook, all) {
                if (!strings_contain(hook->phases, phase))
                        continue;

                Status status = hook_run(arena, hook, phase, environment, error);
                if (status == STATUS_DONE)
                        continue;

                result = status;
                if (!runs_all)
                        break;
        }
        return result;
}
