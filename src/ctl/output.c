#include <stdio.h>

#include "core/repair/request.h"
#include "ctl/output.h"

#define WIDTH 80
#define LABEL_WIDTH 10
#define NARROWEST 30
#define ROW_INDENT 4

static const char *colour_code(Colour colour) {
        static const char *const codes[] = { "\033[0m", "\033[1;32m", "\033[1;33m", "\033[1;31m" };

        return isatty(STDOUT_FILENO) && isempty(getenv("NO_COLOR")) && !streq(getenv("TERM"), "dumb") ? codes[colour] :
                                                                                                        "";
}

/* The cursor stands at the indent already. In a pipe nothing is wrapped, so that grep finds a whole message. */
static void print_wrapped(const char *text, size_t indent) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        size_t room = isatty(STDOUT_FILENO) ? WIDTH - MIN(indent, WIDTH) : SIZE_MAX, used = 0;
        Strings words = text_split(arena, text_printable(arena, text), " ");

        FOREACH(word, words) {
                /* A path is never broken, but it may begin further left. */
                if (used + (used > 0) + strlen(*word) > room && (used > 0 || indent > ROW_INDENT)) {
                        printf("\n%*s", (int) (strlen(*word) > room ? WIDTH - MIN(strlen(*word), WIDTH) : indent), "");
                        used = 0;
                }
                used += (size_t) printf("%s%s", used > 0 ? " " : "", *word);
        }
}

void print_field(const char *label, Colour colour, const char *value) {
        if (isempty(value))
                return;

        printf("%*s%c %s", LABEL_WIDTH, or_else(label, ""), label ? ':' : ' ', colour ? colour_code(colour) : "");
        print_wrapped(value, LABEL_WIDTH + 2);
        puts(colour ? colour_code(COLOUR_NONE) : "");
}

void print_diagnosis(const Diagnosis *d) {
        static const Colour colours[] = {
                [VERDICT_UNKNOWN] = COLOUR_WARNING, [VERDICT_OK] = COLOUR_GOOD,     [VERDICT_MISMATCH] = COLOUR_BAD,
                [VERDICT_BROKEN] = COLOUR_BAD,      [VERDICT_ABSENT] = COLOUR_NONE,
        };

        print_field("Verdict", colours[d->verdict], name_of(&verdict_names, d->verdict));
        print_field("Remedy", COLOUR_NONE, name_of(&remedy_names, d->remedy));
        print_field("Loaded", COLOUR_NONE, or_else(d->versions.loaded, "none"));
        print_field("On disk", COLOUR_NONE, or_else(d->versions.on_disk, "none"));
        print_field("Libraries", COLOUR_NONE, or_else(d->versions.libraries, "none"));
}

static void print_entry(const char *label, Colour colour, const char *code, const char *message, const char *advice) {
        putchar('\n');
        print_field(label, colour, code);
        print_field(NULL, COLOUR_NONE, message);
        print_field(NULL, COLOUR_NONE, advice);
}

void print_findings(const Diagnosis *d) {
        static const char *const labels[] = {
                [SEVERITY_ERROR] = "Error", [SEVERITY_WARNING] = "Warning", [SEVERITY_INFO] = "Note"
        };
        static const Colour colours[] = {
                [SEVERITY_ERROR] = COLOUR_BAD, [SEVERITY_WARNING] = COLOUR_WARNING, [SEVERITY_INFO] = COLOUR_NONE
        };

        FOREACH(f, d->findings)
                print_entry(labels[f->severity], colours[f->severity], f->code, f->message, f->advice);
}

void print_blockers(Blockers blockers) {
        FOREACH(b, blockers)
                print_entry("Blocker", COLOUR_WARNING, b->code, b->message, b->advice);
}

void print_armed(Arena *arena, Strings armed) {
        if (armed.n == 0)
                return;

        print_field("Armed", COLOUR_WARNING, option_names_format(arena, armed));
        if (strings_contain(armed, "reboot"))
                print_field(NULL, COLOUR_NONE, "The host will reboot once nothing blocks the repair.");
        if (strings_contain(armed, "now"))
                print_field(NULL, COLOUR_NONE, "The repair ignores windows and blackouts.");
        print_field(NULL, COLOUR_NONE, "To drop these options: lockstepctl disarm");
}

void print_table(Arena *arena, Strings cells, size_t n_columns) {
        size_t *widths = arena_alloc(arena, n_columns * sizeof(size_t)), indent = 0;
        bool fits = isatty(STDOUT_FILENO);

        for (size_t i = 0; i < cells.n; i++) {
                cells.items[i] = text_printable(arena, or_else(cells.items[i], "-"));
                widths[i % n_columns] = MAX(widths[i % n_columns], strlen(cells.items[i]) + 1);
        }

        for (size_t i = 0; i < cells.n; i++) {
                bool is_last = i % n_columns + 1 == n_columns;
                size_t needs = is_last ? MAX(MIN(strlen(cells.items[i]), NARROWEST), strcspn(cells.items[i], " ")) :
                                         strlen(cells.items[i]);

                if (fits && indent > 0 && indent + needs > WIDTH) {
                        printf("\n%*s", ROW_INDENT, "");
                        indent = ROW_INDENT;
                }

                if (is_last) {
                        print_wrapped(cells.items[i], TAKE(indent, 0));
                        putchar('\n');
                } else {
                        size_t width =
                                fits ? MIN(widths[i % n_columns], WIDTH - MIN(indent, WIDTH)) : widths[i % n_columns];

                        indent += (size_t) printf("%-*s", (int) width, cells.items[i]);
                }
        }
}

const char *with_age(Arena *arena, usec_t time) {
        usec_t now = clock_now(CLOCK_REALTIME);

        return arena_printf(arena, "%s; %s ago", timestamp_format(arena, time),
                            timespan_format(arena, now - MIN(time, now)));
}

void print_json(Json *json) {
        puts(json_format(json, isatty(STDOUT_FILENO)));
        json_object_put(json);
}

void print_message(bool as_json, const char *message) {
        if (!as_json) {
                print_wrapped(message, 0);
                putchar('\n');
                return;
        }

        Json *json = must(json_object_new_object());
        json_set_string(json, "message", message);
        print_json(json);
}
