#include "base/bus.h"

int bus_append_strings(sd_bus_message *m, Strings list) {
        int r = sd_bus_message_open_container(m, 'a', "s");
        if (r < 0)
                return r;

        FOREACH(text, list) {
                r = sd_bus_message_append(m, "s", *text);
                if (r < 0)
                        return r;
        }
        return sd_bus_message_close_container(m);
}

int bus_read_strings(Arena *arena, sd_bus_message *m, Strings *list) {
        int r = sd_bus_message_enter_container(m, 'a', "s");
        if (r < 0)
                return r;

        for (;;) {
                const char *text;

                r = sd_bus_message_read(m, "s", &text);
                if (r < 0)
                        return r;
                if (r == 0)
                        break;
                APPEND(arena, *list, text);
        }
        return sd_bus_message_exit_container(m);
}

static int append_strings_variant(sd_bus_message *m, Strings list) {
        int r = sd_bus_message_open_container(m, 'v', "as");
        if (r < 0)
                return r;

        r = bus_append_strings(m, list);
        if (r < 0)
                return r;

        return sd_bus_message_close_container(m);
}

int bus_append_named_strings(sd_bus_message *m, char type, const char *name, Strings list) {
        assert(type == SD_BUS_TYPE_DICT_ENTRY || type == SD_BUS_TYPE_STRUCT);

        int r = sd_bus_message_open_container(m, type, "sv");
        if (r < 0)
                return r;

        r = sd_bus_message_append(m, "s", name);
        if (r < 0)
                return r;

        r = append_strings_variant(m, list);
        if (r < 0)
                return r;

        return sd_bus_message_close_container(m);
}
