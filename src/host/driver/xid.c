#include <systemd/sd-id128.h>
#include <systemd/sd-journal.h>

#include "host/driver/xid.h"

/* What a faulty program or its being killed can cause. NVIDIA's device plugin ignores the same. */
#define APPLICATION_XIDS "13 31 43 45 68 109"

/* "NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus." */
bool xid_line_blames_driver(const char *line) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        const char *address = strstr(line, "Xid (");
        if (!address)
                return false;

        const char *number = startswith(strchr(address, ')'), "): ");
        if (!number)
                return false;

        size_t digits = strspn(number, "0123456789");
        return digits > 0 && !matches(arena_strndup(arena, number, digits), APPLICATION_XIDS);
}

static int select_kernel_messages(sd_journal *journal, Arena *arena, usec_t since) {
        char text[SD_ID128_STRING_MAX];
        sd_id128_t boot;

        int r = sd_id128_get_boot(&boot);
        if (r < 0)
                return r;

        r = sd_journal_add_match(journal, "_TRANSPORT=kernel", 0);
        if (r < 0)
                return r;

        r = sd_journal_add_match(journal, arena_printf(arena, "_BOOT_ID=%s", sd_id128_to_string(boot, text)), 0);
        if (r < 0)
                return r;

        return sd_journal_seek_monotonic_usec(journal, boot, since);
}

/* NULL if the current entry has no message, or is from before that uptime. */
static const char *message_since(sd_journal *journal, Arena *arena, usec_t since) {
        const void *field;
        usec_t uptime;
        size_t size;

        int r = sd_journal_get_monotonic_usec(journal, &uptime, NULL);
        if (r < 0 || uptime < since)
                return NULL;

        r = sd_journal_get_data(journal, "MESSAGE", &field, &size);
        if (r < 0)
                return NULL;

        return startswith(arena_strndup(arena, field, size), "MESSAGE=");
}

int xid_find(Arena *arena, usec_t since, const char **ret, Error *error) {
        _cleanup_(sd_journal_closep) sd_journal *journal = NULL;

        int r = sd_journal_open(&journal, SD_JOURNAL_LOCAL_ONLY | SD_JOURNAL_SYSTEM);
        if (r < 0)
                return fail(error, r, "cannot open the journal: %s", strerror(-r));

        r = select_kernel_messages(journal, arena, since);
        if (r < 0)
                return fail(error, r, "cannot search the journal: %s", strerror(-r));

        for (;;) {
                r = sd_journal_next(journal);
                if (r < 0)
                        return fail(error, r, "cannot read the journal: %s", strerror(-r));
                if (r == 0) {
                        *ret = NULL;
                        return 0;
                }

                const char *message = message_since(journal, arena, since);
                if (message && xid_line_blames_driver(message)) {
                        *ret = text_excerpt(arena, message);
                        return 0;
                }
        }
}
