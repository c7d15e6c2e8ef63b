#include "base/bus.h"

int bus_append_strings(sd_bus_message *m, Strings list) {
        int r = sd_bus_message_open_container(m, 'a', "s");

        FOREACH(text, list)
                if (r >= 0)
                        r = sd_bus_message_append(m, "s", *text);
        return r < 0 ? r : sd_bus_message_close_container(m);
}

int bus_read_strings(Arena *arena, sd_bus_message *m, Strings *list) {
        const char *text;

        int r = sd_bus_message_enter_container(m, 'a', "s");
        while (r >= 0 && (r = sd_bus_message_read(m, "s", &text)) > 0)
                APPEND(arena, *list, text);
        return r < 0 ? r : sd_bus_message_exit_container(m);
}

int bus_append_named_strings(sd_bus_message *m, char type, const char *name, Strings list) {
        int r = sd_bus_message_open_container(m, type, "sv");

        if (r >= 0)
                r = sd_bus_message_append(m, "s", name);
        if (r >= 0)
                r = sd_bus_message_open_container(m, 'v', "as");
        if (r >= 0)
                r = bus_append_strings(m, list);
        for (int i = 0; i < 2 && r >= 0; i++)
                r = sd_bus_message_close_container(m);
        return r;
}
