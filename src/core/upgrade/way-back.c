/* The two ways back. The kept driver is the one that was last proven here: loading it takes seconds, and leaves the
 * host on the bridge. Saved packages exist only behind the gate, and the way back by them is the newest set that is
 * neither installed nor rejected. A host whose driver has failed takes the kept one if it can. */

#include "core/upgrade/way-back.h"
#include "core/diagnose/bridge.h"
#include "core/upgrade/rejection.h"

#define REQUESTED "A rollback was requested."

static bool is_rejected(const Record *r, const Saved *saved) {
        return rejection_covering(r, saved->version, saved->revision);
}

static bool is_installed(const DriverFacts *driver, const Record *r, const Saved *saved) {
        if (!streq(saved->version, r->installed))
                return false;
        return !saved->revision || !driver->revision || streq(saved->revision, driver->revision);
}

/* Only what the probe has just found on the disk counts. */
static const char *find_saved_way_back(const DriverFacts *driver, const Record *r) {
        const Install *install = &r->attempt.install;
        const Saved *newest = NULL;

        /* An install that failed may have left the libraries as they were. */
        if (install->state != INSTALL_NONE) {
                const Saved *before = driver_find_saved(driver, install->from);

                if (before && !is_rejected(r, before))
                        return install->from;
        }

        FOREACH(saved, driver->saved) {
                if (is_installed(driver, r, saved) || is_rejected(r, saved))
                        continue;
                if (!newest || saved->time > newest->time)
                        newest = saved;
        }
        if (!newest)
                return NULL;
        return streq(newest->version, r->installed) ? newest->revision : newest->version;
}

static const char *find_kept_way_back(const Decision *d) {
        const DriverFacts *driver = d->f->driver;
        const Record *r = &d->next;

        /* It runs already, or any reload leads to it. */
        if (!r->proven || streq(r->proven, driver->loaded) || streq(r->proven, driver_library_version(driver)))
                return NULL;
        if (rejection_find(r, r->proven) || kept_driver_blocker(d->arena, d->f, r->proven))
                return NULL;
        return r->proven;
}

void way_back_notice_driver(Decision *d) {
        Record *r = &d->next;
        const char *way_back = find_saved_way_back(d->f->driver, r);

        if (!streq(way_back, r->way_back))
                r->way_back = arena_strdup(d->arena, way_back);
        r->kept_way_back = find_kept_way_back(d);
}

/* The saved driver that we may go back to with no request, or NULL. It has to be the one that ran last, unless that is
 * rejected: saved packages outlive the gate, and may be several upgrades old by now. */
static const char *unasked_saved_way_back(const Decision *d) {
        const Record *r = &d->next;
        const Install *install = &r->attempt.install;

        /* Our own install has noted it. */
        if (install->state != INSTALL_NONE && streq(r->attempt.target, name_version(d->arena, install->to))) {
                if (install->state == INSTALL_IRREVERSIBLE)
                        return NULL;
                if (rejection_covering(r, name_version(d->arena, install->from), install->from))
                        return NULL;
                return install->from;
        }

        if (!r->way_back || d->f->settings.rollback == ROLLBACK_NO)
                return NULL;

        const char *version = name_version(d->arena, r->way_back);
        if (streq(version, r->proven) || streq(version, r->last_loaded) || rejection_find(r, r->last_loaded))
                return r->way_back;
        return NULL;
}

Rollback way_back_choose(const Decision *d, const char *from, const char *cause) {
        const Settings *settings = &d->f->settings;
        const char *kept = settings->rollback == ROLLBACK_NO ? NULL : d->next.kept_way_back;
        const char *saved = unasked_saved_way_back(d);

        if (streq(saved, from))
                saved = NULL;

        /* Only packages go with a reboot. */
        if (kept && !(saved && settings->reboot == REBOOT_ALWAYS))
                return (Rollback){ ROLLBACK_STATE_KEPT, from, kept, cause };
        if (saved)
                return (Rollback){ ROLLBACK_STATE_DUE, from, saved, cause };
        return (Rollback){};
}

bool way_back_has_packages(const Decision *d, const char *name) {
        const Saved *saved = driver_find_saved(d->f->driver, name);

        return saved && !saved->blocker && d->f->settings.rollback != ROLLBACK_NO;
}

static bool boots_same_kernel(const DriverFacts *driver) {
        return driver->next.release && streq(driver->next.release, driver->disk.release) && driver->rivals.n == 0;
}

bool way_back_survives_reboot(const Decision *d, const char *from) {
        Rollback rollback = way_back_choose(d, from, "");

        if (rollback.state == ROLLBACK_STATE_NONE)
                return false;
        return boots_same_kernel(d->f->driver) || way_back_has_packages(d, rollback.to);
}

const char *way_back_explain_absence(Arena *arena, const Facts *f, const Record *r) {
        const DriverFacts *driver = f->driver;
        bool is_gated = pending_waits(&driver->pending) && driver->pending.version && pending_brings_driver(driver);
        const char *name = is_gated ? pending_name(&driver->pending) : driver_incoming_version(driver);
        const Saved *saved = driver_find_saved(driver, driver->loaded);

        if (!name || !driver->loaded || !driver_keeps_files(driver) || f->settings.rollback == ROLLBACK_NO)
                return NULL;
        if (rejection_find(r, name) || record_has_rollback(r))
                return NULL;
        if (rejection_find(r, driver->loaded) && streq(driver->loaded, r->proven))
                return arena_printf(arena, "If driver %s fails, this host cannot go back: driver %s is rejected.", name,
                                    driver->loaded);
        if (saved && !saved->blocker && !driver->pending.no_way_back)
                return NULL;

        const char *blocker = kept_driver_blocker(arena, f, or_else(r->proven, driver->loaded));
        bool reboots = f->diagnosis->remedy == REMEDY_REBOOT || f->settings.reboot == REBOOT_ALWAYS;

        if (!blocker && name_is_revision(name))
                blocker = "the kept files do not tell two revisions apart";
        if (!blocker && ((reboots && !boots_same_kernel(driver)) || (is_gated && driver->pending.needs_reboot)))
                blocker = "the kept modules do not fit the kernel that it boots with";
        if (!blocker)
                return NULL;

        return arena_printf(arena, "If driver %s fails, this host cannot go back: %s, and no saved packages lead back.",
                            name, blocker);
}

Rollback rollback_on_offer(const Record *r) {
        const char *from = name_is_revision(r->way_back) ? r->revision : r->installed;

        /* The install that it undoes has not reached the libraries. */
        if (streq(from, r->way_back))
                from = r->attempt.install.to;

        /* A person who asks wants the packages back too. */
        if (from && r->way_back)
                return (Rollback){ ROLLBACK_STATE_DUE, from, r->way_back, REQUESTED };
        if (r->installed && r->kept_way_back)
                return (Rollback){ ROLLBACK_STATE_KEPT, r->installed, r->kept_way_back, REQUESTED };
        return (Rollback){};
}
