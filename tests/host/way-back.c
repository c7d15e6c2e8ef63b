/* Calls the way back as a survey and a rollback do, for test_way_back.py.
 *
 * Usage: way-back save apt|dnf [VERSION [reboot] NAME,FROM,TO...]    with that upgrade pending; "-" is no version
 *        way-back list|kernels
 *        way-back restore VERSION */

#include <stdio.h>

#include "host/observe.h"
#include "host/upgrade/manager.h"
#include "host/upgrade/saving.h"
#include "host/upgrade/way-back.h"

static Change change_parse(Arena *arena, const char *text) {
        Strings words = text_split(arena, text, ",");

        assert(words.n == 3);
        return (Change){
                .name = words.items[0],
                .from = streq(words.items[1], "-") ? NULL : words.items[1],
                .to = streq(words.items[2], "-") ? NULL : words.items[2],
        };
}

static const char *save(const Probe *p, char **arguments) {
        const PackageManager *manager = manager_find(arguments[0]);
        Pending pending = { .manager = manager->name, .version = arguments[1] };
        Packages installed;
        Error error;

        for (char **word = arguments + 2; pending.version && *word; word++)
                if (streq(*word, "reboot"))
                        pending.needs_reboot = pending.brings_kernel = true;
                else
                        APPEND(p->arena, pending.changes, change_parse(p->arena, *word));

        if (manager->list(p->arena, &installed, &error) < 0)
                return arena_strdup(p->arena, error.message);
        return or_else(way_back_save(p, installed, &pending, (Strings){}), "saved");
}

int main(int argc, char **argv) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = observe_driver_files(root);
        const Probe *p = &(Probe){ root, arena, &driver };
        Error error = {};

        if (streq(argv[1], "save"))
                puts(save(p, argv + 2));
        else if (streq(argv[1], "restore")) {
                Status status = way_back_restore(argv[2], &error);

                printf("%s %s\n", name_of(&status_names, status), error.message);
        } else if (streq(argv[1], "kernels"))
                puts(strings_join(arena, way_back_kernels(p), " "));
        else
                FOREACH(saved, driver.saved)
                        printf("%s %s\n", saved->version,
                               or_else(saved->blocker, saved->needs_reboot ? "reboot" : "ok"));
        return 0;
}
