#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "ctl/ctl.h"
#include "ctl/output.h"
#include "ctl/schemas.h"
#include "host/observe.h"

static void print_user_table(Arena *arena, const UserList *list) {
        Table table = { .arena = arena };

        ADD_ROW(&table, "PID", "COMMAND", "HOW", "WHAT");
        FOREACH(user, list->users) {
                const char *pid = arena_printf(arena, "%" PRIu64, user->pid);
                const char *owner = user_owner(arena, user);
                const char *what = user->path;

                if (owner)
                        what = arena_printf(arena, "%s, in %s", user->path, owner);
                ADD_ROW(&table, pid, user->comm, name_of(&use_names, user->use), what);
        }
        print_table(&table);
}

static void print_users(Arena *arena, const UserList *list) {
        if (list->users.n > 0)
                print_user_table(arena, list);
        else if (list->complete)
                puts("No process uses the driver.");

        if (list->unexplained)
                log_warning("%s has references that no process explains.", list->unexplained);

        if (list->unreadable.n == 1)
                log_warning("There may be more: cannot read %s.", list->unreadable.items[0]);
        else if (list->unreadable.n > 1)
                log_warning("There may be more: cannot read %s and %zu others.", list->unreadable.items[0],
                            list->unreadable.n - 1);
}

int command_users(const Invocation *in) {
        Usage usage = observe_usage(&in->root, (Strings){});
        const LoadedModule *pinned = usage_unexplained_module(&usage);
        UserList list = {
                .users = { usage.users.items, usage.users.n },
                .complete = usage.unreadable.n == 0,
                .unreadable = usage.unreadable,
                .unexplained = pinned ? pinned->name : NULL,
        };

        if (in->json)
                print_encoded(&user_list_schema, &list);
        else
                print_users(in->arena, &list);
        return list.complete ? EXIT_SUCCESS : EXIT_UNKNOWN;
}
