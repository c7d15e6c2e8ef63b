#include <stdio.h>

#include "host/packages/manager.h"

const char *package_complaint(Arena *arena, const char *output) {
        Strings lines = text_split(arena, output, "\n"), kept = {};

        FOREACH(line, lines)
                if (matches(*line, "E:* Error* error* *Depends:* *Breaks:* *Conflicts:* ?Problem* *nothing?provides* "
                                   "dpkg:?error* *make.log*"))
                        strings_add(arena, &kept, text_trim(arena, *line));
        if (kept.n == 0 && lines.n > 0)
                APPEND(arena, kept, lines.items[lines.n - 1]);
        return text_excerpt(arena, strings_join(arena, kept, " "));
}

int package_query(Arena *arena, Strings words, usec_t timeout, Strings *ret_lines, Error *error) {
        Exit exit = {};

        int r = program_ask(arena, (Command){ .argv = strings_argv(arena, words), .timeout = timeout }, &exit, error);
        if (r == -EPROTO && !exit.timed_out)
                error_format(error, "%s says \"%s\"", words.items[0], package_complaint(arena, exit.output));
        /* The complaint is one line, and the survey's journal has room for all. dnf fails whenever it is told no. */
        if (r == -EPROTO && getenv("JOURNAL_STREAM") && !strstr(exit.output, "Operation aborted"))
                fputs(text_valid(arena, exit.output), stderr);
        if (r >= 0 || r == -EPROTO)
                *ret_lines = text_split(arena, exit.output, "\n");
        return r;
}
