#include <stdio.h>
#include <sysexits.h>

#include "base/process.h"
#include "host/hooks.h"

#define HOOK_TIMEOUT (5 * USEC_PER_MINUTE)
#define LEFTOVERS ".* *~ *.bak *.dpkg-* *.rpmnew *.rpmsave *.rpmorig"
#define DECLARATION "lockstep-phases:"

typedef struct Hook {
        const char *path;
        Strings phases;
        const char *refusal;
} Hook;

typedef LIST(Hook) HookList;

/* Whoever can write to a folder on the way can put another file there. */
static const char *writable_part(const Root *root, const char *path) {
        for (char *part = arena_strdup(root->arena, path); strchr(part, '/'); *strrchr(part, '/') = '\0') {
                struct stat st;

                if (root_stat(root, part, &st) < 0 || (st.st_uid != 0 && st.st_uid != geteuid()))
                        return part;
                /* In a sticky folder nobody can replace another's file, but anybody can add a hook. */
                bool shielded = S_ISDIR(st.st_mode) && (st.st_mode & S_ISVTX) && !endswith(part, "/hooks.d");
                if ((st.st_mode & (S_IWGRP | S_IWOTH)) && !shielded)
                        return part;
        }
        return NULL;
}

static Hook examine(const Root *root, const char *path, const char *resolved) {
        const char *writable = or_else(writable_part(root, path), writable_part(root, resolved));
        Hook hook = { .path = path };
        Strings lines = {};

        root_grep(root, resolved, "#*" DECLARATION "*", &lines);
        hook.phases = lines.n > 0 ? text_split(root->arena, strstr(lines.items[0], DECLARATION) + strlen(DECLARATION),
                                               WHITESPACE ",") :
                                    (Strings){ (const char **) hook_phase_names.items, hook_phase_names.n };

        FOREACH(phase, hook.phases)
                if (value_of(&hook_phase_names, *phase) < 0)
                        hook.refusal = arena_printf(root->arena, "%s names the unknown phase \"%s\"", path, *phase);
        if (writable)
                hook.refusal =
                        arena_printf(root->arena, "%s can be changed by others than root%s%s", path,
                                     streq(writable, path) ? "" : ", through ", streq(writable, path) ? "" : writable);
        return hook;
}

static HookList list(const Root *root, const char *configuration_directory) {
        const char *folder = arena_printf(root->arena, "%s/hooks.d", configuration_directory);
        HookList hooks = {};
        Strings names = {};

        int r = root_list(root, folder, "*", &names);
        if (r < 0 && r != -ENOENT)
                APPEND(root->arena, hooks,
                       { .path = folder,
                         .refusal = arena_printf(root->arena, "%s cannot be read (%s)", folder, describe_errno(r)) });

        FOREACH(name, names) {
                const char *path = arena_printf(root->arena, "%s/%s", folder, *name), *resolved;
                struct stat st;

                if (matches(*name, LEFTOVERS))
                        continue;
                if (root_resolve(root, path, &resolved) < 0 || root_stat(root, resolved, &st) < 0)
                        APPEND(root->arena, hooks,
                               { .path = path, .refusal = arena_printf(root->arena, "%s leads to no file", path) });
                else if (S_ISREG(st.st_mode) && (st.st_mode & S_IXUSR))
                        APPEND(root->arena, hooks, examine(root, path, resolved));
        }
        return hooks;
}

Hooks hooks_find(const Root *root, const char *configuration_directory) {
        HookList all = list(root, configuration_directory);
        Hooks hooks = {};

        FOREACH(hook, all) {
                if (hook->refusal)
                        APPEND(root->arena, hooks.refused, hook->refusal);
                FOREACH(phase, hook->phases)
                        strings_add(root->arena, &hooks.phases, *phase);
        }
        return hooks;
}

Status hooks_run(const char *configuration_directory, const char *phase, Strings variables, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        HookList all = list(&(Root){ .arena = arena }, configuration_directory);
        Strings environment = strings_of(arena, ARGV("PATH=" SYSTEM_PATH));
        /* One hook's failure must not keep the others from giving the node back, or from hearing of it. */
        bool goes_on = matches(phase, "restore notify");
        Status status = STATUS_DONE;

        FOREACH(variable, variables)
                if (startswith(*variable, "LOCKSTEP_"))
                        APPEND(arena, environment, *variable);

        FOREACH(hook, all) {
                const Command command = { .argv = ARGV(hook->path, phase),
                                          .environment = strings_argv(arena, environment),
                                          .timeout = HOOK_TIMEOUT };
                Exit exit = { .status = EXIT_FAILURE, .output = "" };

                if (!strings_contain(hook->phases, phase) || (status != STATUS_DONE && !goes_on))
                        continue;

                if (!hook->refusal && process_run(arena, &command, &exit) >= 0 && !isempty(exit.output))
                        fprintf(stderr, "%s %s: %s\n", text_printable(arena, hook->path), phase,
                                text_printable(arena, text_excerpt(arena, exit.output)));
                if (exit.status == 0)
                        continue;

                status = exit.status == EX_TEMPFAIL ? STATUS_DEFERRED : STATUS_FAILED;
                error_format(
                        error, "%s",
                        or_else(hook->refusal, arena_printf(arena, "%s %s", hook->path, exit_describe(arena, &exit))));
        }
        return status;
}
