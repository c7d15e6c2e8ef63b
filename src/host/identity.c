#include <sys/utsname.h>
#include <systemd/sd-id128.h>

#include "base/text.h"
#include "host/identity.h"

/* The machine ID is confidential, so it is hashed with this. */
#define APPLICATION SD_ID128_MAKE(6c, 1b, 0e, 52, 8d, 47, 4f, 39, a1, c4, 7e, 93, 05, d2, b8, 6a)

const char *host_identify(Arena *arena) {
        char text[SD_ID128_STRING_MAX];
        struct utsname names = {};
        sd_id128_t id;

        uname(&names);
        const char *host = arena_strndup(arena, names.nodename, strcspn(names.nodename, ".'\""));

        if (sd_id128_get_machine_app_specific(APPLICATION, &id) < 0)
                return host;
        return arena_printf(arena, "%s-%.12s", host, sd_id128_to_string(id, text));
}
