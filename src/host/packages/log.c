#include "host/packages/log.h"
#include "host/packages/installed.h"

/* With no log, the upgrade is taken to lie this close around the library's arrival. */
#define GUESSED_SPAN USEC_PER_MINUTE
/* Lines further apart than this are from another run. */
#define RUN_GAP USEC_PER_HOUR

typedef struct Line {
        usec_t time;
        const char *package;
        const char *installs; /* a text with the version in it, or "" for any other line */
} Line;

/* "DATE TIME upgrade NAME:ARCH OLD NEW", "DATE TIME status STATE NAME:ARCH VERSION" */
static Line dpkg_line(Arena *arena, const char *text) {
        const char *verb = text_word(arena, text, 2), *name = text_word(arena, text, streq(verb, "status") ? 4 : 3);

        return (Line){ timestamp_parse(text), arena_strndup(arena, name, strcspn(name, ":")),
                       matches(verb, "install upgrade") ? text_word(arena, text, 5) : "" };
}

/* "TIME SUBDEBUG Upgrade: NAME-EPOCH:VERSION-RELEASE.ARCH"; "Upgraded:" is the old one's removal. */
static Line dnf_line(Arena *arena, const char *text) {
        char *name = arena_strdup(arena, text_word(arena, text, 3));
        const char *installs =
                matches(text_word(arena, text, 2), "Upgrade: Installed: Downgrade:") ? text_word(arena, text, 3) : "";

        for (int i = 0; i < 2 && strrchr(name, '-'); i++)
                *strrchr(name, '-') = '\0';
        return (Line){ timestamp_parse(text), name, installs };
}

void probe_upgrade(const Probe *p) {
        static const struct {
                const char *path;
                Line (*parse)(Arena *arena, const char *text);
        } logs[] = {
                { "/var/log/dpkg.log.1", dpkg_line },
                { "/var/log/dpkg.log", dpkg_line },
                { "/var/log/dnf.rpm.log", dnf_line },
        };
        const char *version = driver_incoming_version(p->facts), *package = NULL, *source = NULL;
        Upgrade *upgrade = &p->facts->upgrade;
        struct stat st;

        if (!version || !p->facts->loaded)
                return;

        FOREACH_ELEMENT(log, logs) {
                Strings texts = {};

                root_grep(p->root, log->path, "*nvidia* *libcuda*", &texts);
                FOREACH(text, texts) {
                        Line line = log->parse(p->arena, *text);

                        if (line.time == 0 || !package_moves_with_driver(line.package))
                                continue;

                        /* Whatever came before a return to the loaded version is history. */
                        if (strstr(line.installs, p->facts->loaded) && !strstr(line.installs, version))
                                package = NULL;

                        bool same_run = package && line.time >= upgrade->began && line.time <= upgrade->ended + RUN_GAP;
                        if (strstr(line.installs, version) && !same_run && line.time >= upgrade->ended) {
                                *upgrade = (Upgrade){ .began = line.time, .ended = line.time };
                                package = line.package;
                                source = log->path;
                        } else if (same_run)
                                upgrade->ended = MAX(upgrade->ended, line.time);
                }
        }

        if (package)
                upgrade->summary = arena_printf(p->arena, "They came with the upgrade of %s on %s (%s).", package,
                                                timestamp_format(p->arena, upgrade->began), source);
        else if (root_stat(p->root, p->facts->libraries.items[0].path, &st) >= 0) {
                usec_t arrived = MAX(usec_from_timespec(st.st_ctim), GUESSED_SPAN);

                *upgrade = (Upgrade){ .began = arrived - GUESSED_SPAN, .ended = arrived + GUESSED_SPAN };
        }
}
