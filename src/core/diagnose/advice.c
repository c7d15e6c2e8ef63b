#include "core/diagnose/advice.h"
#include "base/sentence.h"

Advice advice_after(Arena *arena, const char *message, Advice advice) {
        advice.text = SENTENCES(arena, message, advice.text);
        return advice;
}

const char *advice_format(Arena *arena, Advice advice, const char *repair_command) {
        const char *command = repair_command;

        if (!advice.repair_purpose)
                return or_else(advice.text, "");
        if (advice.repair_options)
                command = arena_printf(arena, "%s %s", repair_command, advice.repair_options);
        return SENTENCES(arena, advice.text, arena_printf(arena, "%s: `%s`.", advice.repair_purpose, command));
}
