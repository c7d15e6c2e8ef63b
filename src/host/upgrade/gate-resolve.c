#include "host/upgrade/gate-resolve.h"
#include "core/upgrade/judge.h"
#include "host/packages/installed.h"
#include "host/upgrade/helper.h"

static Kernel kernel_of(const Probe *p, const Module *module) {
        Kernel kernel = { .release = module->release };

        if (module->path) {
                kernel.has_module = true;
                kernel.module_package = package_of_file(p, module->path);
        }

        if (module->release) {
                const char *makefile = arena_printf(p->arena, "/lib/modules/%s/build/Makefile", module->release);

                kernel.has_headers = root_exists(p->root, makefile);
        }
        return kernel;
}

Market survey_market(const Survey *survey) {
        return (Market){
                .gated = survey->deferral.gated,
                .installed = driver_library_version(survey->probe->facts),
                .offers = survey->offers,
                .tied = survey->deferral.tied,
        };
}

static void judge(const Survey *survey, Pending *pending) {
        const Probe *p = survey->probe;
        Installation host = {
                .packages = survey->installed,
                .version = driver_library_version(p->facts),
                .running = kernel_of(p, &p->facts->disk),
                .next = kernel_of(p, &p->facts->next),
        };

        upgrade_judge(p->arena, &host, pending);
}

/* Dependencies can lead to another version than the one that was asked for, as when a package is obsoleted. */
static const char *judge_arrival(const Survey *survey, const char *wanted, const char *arriving) {
        if (streq(arriving, wanted))
                return NULL;
        if (strverscmp(arriving, wanted) > 0 && choice_permits(survey->choice, &survey->ages, arriving))
                return NULL;

        return arena_printf(survey->probe->arena, "The packages for driver %s would bring driver %s.", wanted,
                            arriving);
}

/* What would be pending if that version were taken. */
static Pending resolve_version(const Survey *survey, const Market *market, Pending pending, const char *version) {
        Arena *arena = survey->probe->arena;
        HelperRequest request = { .order = market_request(arena, market, version) };

        FOREACH(package, survey->deferral.kept)
                APPEND(arena, request.keep, arena_printf(arena, "%s=%s", package->name, package->version));

        HelperReply reply = helper_ask(arena, survey->manager, "resolve", request, PACKAGE_QUERY_TIMEOUT);
        if (reply.outcome != HELPER_DONE) {
                pending.version = version;
                pending.blocker = arena_printf(arena, "The upgrade does not resolve: %s.", reply.error);
                return pending;
        }
        if (reply.changes.n == 0)
                return pending;

        pending.requests = reply.requests;
        pending.changes = reply.changes;
        judge(survey, &pending);
        if (!pending.blocker)
                pending.blocker = judge_arrival(survey, version, pending.version);
        return pending;
}

static Market without_kernels(Arena *arena, const Market *market) {
        Market rest = *market;

        rest.gated = (Packages){};
        FOREACH(package, market->gated)
                if (package_moves_with_driver(package->name))
                        APPEND(arena, rest.gated, *package);
        return rest;
}

/* The newest kernel may have a module only for the newest driver. That must not keep a chosen, older one out. */
static Pending resolve_selection(const Survey *survey, const Market *market, Pending pending, Selection selection) {
        Pending whole = resolve_version(survey, market, pending, or_else(selection.take, market->installed));
        bool may_be_behind = survey->choice->version || selection.held;

        if (!selection.take || !may_be_behind || !whole.blocker || !whole.brings_kernel)
                return whole;

        Market rest = without_kernels(survey->probe->arena, market);
        return resolve_version(survey, &rest, pending, selection.take);
}

static Market without_revisions(Arena *arena, const Market *market) {
        Market rest = *market;

        rest.offers = (Offers){};
        FOREACH(offer, market->offers)
                if (!streq(version_find(arena, offer->version), market->installed))
                        APPEND(arena, rest.offers, *offer);
        return rest;
}

static bool is_ready(const Pending *pending) {
        return pending->changes.n > 0 && !pending->blocker;
}

/* Only the whole transaction shows which revision it brings. So MinAge= and the rejections are applied to it here, and
 * not when the version is selected. */
static bool choose_revision(Survey *survey, const Market *market, Pending *pending, Pending revised) {
        Arena *arena = survey->probe->arena;
        const Choice *choice = survey->choice;
        Ages *ages = &survey->ages;

        ages_advance(arena, ages, ages->at, strings_of(arena, ARGV(revised.revision)));

        usec_t age = ages_find(ages, revised.revision);
        bool is_rejected = strings_contain(choice->rejected, revised.revision) ||
                           strings_contain(choice->rejected, revised.version);
        if (!is_rejected && age >= choice->min_age) {
                *pending = revised;
                return is_ready(pending);
        }

        if (!is_rejected) {
                usec_t ripe_at = ages->at.wall + choice->min_age - age;

                pending->ripe_at = pending->ripe_at > 0 ? MIN(pending->ripe_at, ripe_at) : ripe_at;
                revised.ripe_at = pending->ripe_at;
                revised.too_young = true;
        }

        /* New kernels need not wait with it. */
        Market rest = without_revisions(arena, market);
        Pending others = resolve_version(survey, &rest, *pending, market->installed);
        bool has_others = is_ready(&others) && !others.revision;

        *pending = has_others ? others : revised;
        return has_others;
}

bool survey_resolve(Survey *survey, Pending *pending) {
        const Probe *p = survey->probe;
        Market market = survey_market(survey);

        /* An upgrade cannot be judged without these. */
        if (!market.installed || !p->facts->disk.release)
                return false;

        Selection selection = market_select(p->arena, &market, survey->choice, &survey->ages);
        pending->ripe_at = selection.ripe_at;
        if (selection.blocker) {
                pending->blocker = selection.blocker;
                return false;
        }

        Pending chosen = resolve_selection(survey, &market, *pending, selection);
        if (chosen.revision)
                return choose_revision(survey, &market, pending, chosen);

        if (is_ready(&chosen) || selection.take || !selection.held) {
                *pending = chosen;
                return is_ready(pending);
        }

        /* Nothing can be done, so the operator is told of the version that is held back. */
        *pending = resolve_version(survey, &market, *pending, selection.held);
        if (pending_waits(pending)) {
                pending->version = selection.held;
                pending->too_young = selection.too_young;
        }
        return false;
}
