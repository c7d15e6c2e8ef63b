#include "ctl/arguments.h"
#include "base/log.h"
#include "core/diagnose/driver.h"

const char *argument_version(Arena *arena, const char *argument) {
        const char *version = version_find(arena, argument);

        if (!version)
                log_at(LOG_ERR, "\"%s\" is not a driver's version, such as 580.95.05.", argument);
        return version;
}

const char *argument_driver(Arena *arena, const char *argument, Strings revisions) {
        const char *version = version_find(arena, argument);
        const char *without_epoch = strstr(argument, version);

        return strings_contain(revisions, without_epoch) ? without_epoch : version;
}

const char *arguments_reason(Arena *arena, Strings arguments, size_t first) {
        assert(first <= arguments.n);

        Strings words = { arguments.items + first, arguments.n - first };

        return text_printable(arena, strings_join(arena, words, " "));
}
