#pragma once

/* What a person can do. Most advice is only text, with each command in backquotes. But the command that asks for a
 * repair depends on the record: after a failure it is "lockstepctl retry", and a pause has to end first. So that part
 * stays apart from the text until the advice is shown. */

#include "base/text.h"

#define REPAIR_COMMAND "lockstepctl repair"

typedef struct Advice {
        const char *text;           /* whole sentences, or NULL */
        const char *repair_purpose; /* "To begin at once"; NULL if no repair is advised */
        const char *repair_options; /* "--now", or NULL */
} Advice;

#define ADVICE(...) ((Advice){ __VA_ARGS__ })

/* The same with that message before it. */
Advice advice_after(Arena *arena, const char *message, Advice advice);
/* All of it as text, which is "" if there is none. */
const char *advice_format(Arena *arena, Advice advice, const char *repair_command);
