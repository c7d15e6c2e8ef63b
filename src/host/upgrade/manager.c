#include <stdio.h>

#include "host/packages/installed.h"
#include "host/upgrade/manager.h"

#define ERROR_LINES \
        "E:* Error* error* *Depends:* *Breaks:* *Conflicts:* ?Problem* *nothing?provides* dpkg:?error* *make.log*"

const char *package_complaint(Arena *arena, const char *output) {
        Strings lines = text_split(arena, output, "\n");
        Strings kept = {};

        FOREACH(line, lines)
                if (matches(*line, ERROR_LINES))
                        strings_add(arena, &kept, text_trim(arena, *line));

        if (kept.n == 0 && lines.n > 0)
                APPEND(arena, kept, lines.items[lines.n - 1]);
        return text_excerpt(arena, strings_join(arena, kept, " "));
}

/* The complaint is only one line, so the whole output of a failure goes to the survey's journal. */
static void log_output(Arena *arena, const char *output) {
        if (!getenv("JOURNAL_STREAM"))
                return;

        fputs(text_valid(arena, output), stderr);
}

int package_query(Arena *arena, Strings words, usec_t timeout, Strings *ret_lines, Error *error) {
        assert(words.n > 0);

        Command command = { .argv = strings_argv(arena, words), .timeout = timeout };
        Exit exit = {};

        int r = program_ask(arena, command, &exit, error);
        if (r < 0 && r != -EPROTO)
                return r;

        if (r == -EPROTO) {
                if (!exit.timed_out)
                        error_format(error, "%s says \"%s\"", words.items[0], package_complaint(arena, exit.output));
                log_output(arena, exit.output);
        }

        *ret_lines = text_split(arena, exit.output, "\n");
        return r;
}

int rpm_list(Arena *arena, Packages *ret, Error *error) {
        const char *const *query = ARGV("rpm", "-qa", "--nodigest", "--nosignature", "--qf", "%{NAME} %{EVR}\\n");
        Packages packages = {};
        Strings lines = {};

        int r = package_query(arena, strings_of(arena, query), PACKAGE_QUERY_TIMEOUT, &lines, error);
        if (r < 0)
                return r;

        FOREACH(line, lines)
                APPEND(arena, packages, { .name = text_word(arena, *line, 0), .version = text_word(arena, *line, 1) });

        *ret = packages;
        return 0;
}

static int zypper_list(Arena *arena, Packages *ret, Error *error) {
        if (zypper_manages(&(Root){ .arena = arena }))
                return rpm_list(arena, ret, error);

        *ret = (Packages){};
        return 0;
}

/* It has no gate. SUSE's automatic updates run plain zypper, and only a lock would keep the driver out of them. */
const PackageManager zypper_manager = {
        .name = "zypper",
        .list = zypper_list,
};
