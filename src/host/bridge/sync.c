/* What becomes of the kept files and the bridge at each occasion. link.c has the parts of the bridge itself.
 *
 * Each exported function takes the lock, and does only what is still missing, so it can run again after a crash. */

#include "host/bridge/sync.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/process.h"
#include "core/diagnose/bridge.h"
#include "host/bridge/kept.h"
#include "host/bridge/link.h"
#include "host/bridge/modules.h"
#include "host/bridge/services.h"
#include "host/bridge/specs.h"
#include "host/bridge/state.h"
#include "host/driver/cdi.h"
#include "host/driver/kernel.h"
#include "host/driver/libraries.h"
#include "host/driver/modinfo.h"
#include "host/driver/smi.h"
#include "host/observe.h"
#include "host/probe.h"
#include "host/proof/gpu-setup.h"
#include "host/proof/prove.h"

#define SMI_MISMATCH 18

typedef enum Wish { WISH_DOWN, WISH_DISCARD, WISH_AUTO, WISH_UP } Wish;

static Wish wish_of(const char *target) {
        if (matches(target, "up-*"))
                return WISH_UP;
        if (matches(target, "auto-*"))
                return WISH_AUTO;
        return matches(target, BRIDGE_DISCARD "*") ? WISH_DISCARD : WISH_DOWN;
}

static bool wish_allows_bridge(Wish wish) {
        return wish == WISH_UP || wish == WISH_AUTO;
}

/* Whether they differ at most in their spare. */
static bool is_same_request(Arena *arena, const char *a, const char *b) {
        return a && streq(arena_strndup(arena, a, strcspn(a, ":")), arena_strndup(arena, b, strcspn(b, ":")));
}

static int test_smi(const Probe *p, const KeptSet *set, Error *error) {
        Exit exit;

        if (!kept_find(set, "bin/nvidia-smi"))
                return 0;

        int r = smi_list_gpus(p, BRIDGE_SMI, &exit);
        if (r < 0)
                return fail(error, r, BRIDGE_SMI " cannot be run: %s", describe_errno(r));

        /* A fault that the GPUs had before the upgrade is not the bridge's. */
        bool is_as_before = (uint64_t) exit.status == set->smi_status && exit.status != SMI_MISMATCH;
        if (exit.status != 0 && !is_as_before)
                return fail(error, -EIO, "the kept nvidia-smi %s", exit_describe(p->arena, &exit));
        return 0;
}

/* Whether a job that starts now would get libraries that answer as they did before the upgrade. */
static int test_bridge(const Probe *p, const KeptSet *set, Error *error) {
        /* The probe leaves this out during a package run, and persistenced may have been started since. */
        probe_guest(p);
        if (driver_awaits_persistenced(p->facts))
                return fail(error, -EBUSY, "it cannot be tested until nvidia-persistenced runs");

        int r = test_smi(p, set, error);
        if (r < 0)
                return r;

        if (p->facts->vgpu || !kept_find(set, "lib/libcuda.so.*"))
                return 0;
        return prove_cuda_starts(p->arena, p->facts, error);
}

static int take_all_down(Arena *arena, Error *error) {
        int r = bridge_take_down(arena, error);
        if (r < 0)
                return r;

        return bridge_remove_linker_file(error);
}

static bool is_own_module(const DriverFacts *driver) {
        return driver->loaded && driver->platform == PLATFORM_HOST && !driver->operator_root;
}

/* A version that cannot be read must not pass for a module that is gone, whose kept files would be deleted. */
static int check_loaded_is_known(const DriverFacts *driver, Error *error) {
        if (driver->loaded)
                return 0;

        FOREACH(file, driver->unreadable)
                if (matches(file->path, "/sys/module/nvidia/version /proc/driver/nvidia/version"))
                        return fail(error, -EIO, "%s cannot be read: %s", file->path, file->cause);
        return 0;
}

/* After an upgrade the kept files are the only copy of their driver, so they stay even if they are damaged. */
static void sync_kept(const Probe *p, BridgeState *state) {
        DriverFacts *driver = p->facts;
        const char *own = is_own_module(driver) ? driver->loaded : NULL;
        const char *colon = strchr(state->request, ':');
        Error error;

        if (colon)
                kept_retain(own, colon + 1);

        Strings versions = kept_versions(p->root);
        FOREACH(version, versions)
                kept_remove_unsafe(p->root, *version);

        if (!own)
                return;

        if (wish_of(state->request) == WISH_DISCARD) {
                state->keep_failure = "it has failed and is rejected";
                if (colon)
                        kept_remove(own);
        } else if (driver_is_in_step(driver) && driver->unfinished_packages.n == 0) {
                state->keep_failure = NULL;
                if (keep_driver(p, &error) < 0)
                        state->keep_failure = arena_strdup(p->arena, error.message);
        }

        int r = kept_read(p->root, own, &(KeptSet){}, &error);
        state->damaged = r < 0 && r != -ENOENT;
}

/* After a failure, state->tested says whether the bridge works all the same. Jobs depend on one that is up, so it is
 * tested only once, and is given up only on evidence that it no longer helps. A failed update is no such evidence. */
static int bring_up_and_test(const Probe *p, const Upgrade *upgrade, BridgeState *state, KeptSet *set, Error *error) {
        bool was_up = p->facts->bridge.version && state->tested && root_exists(p->root, BRIDGE_PATH "/lib");

        state->tested = false;
        if (!is_own_module(p->facts))
                return fail(error, -ENOENT, "%s", bridge_blocker(p->arena, p->facts));

        int r = kept_read(p->root, p->facts->loaded, set, error);
        if (r == -ENOENT && state->keep_failure)
                error_format(error, "%s, since %s", error->message, state->keep_failure);
        if (r == -ESTALE || (r < 0 && !was_up))
                return r;

        p->facts->kept.version = p->facts->loaded;

        /* It can be started, but only over the bridge. */
        if (kept_find(set, KEPT_FABRIC_MANAGER))
                p->facts->bridge.lacks_fabric_manager = false;

        const char *blocker = bridge_blocker(p->arena, p->facts);
        if (blocker)
                return fail(error, -EINVAL, "%s", blocker);

        if (r >= 0)
                r = bridge_load_siblings(p, set, error);
        if (r >= 0)
                r = bridge_put_up(p, set, error);
        if (r >= 0)
                services_start_again(p->root, upgrade);
        if (r >= 0 && !was_up)
                r = test_bridge(p, set, error);

        state->tested = r >= 0 || (was_up && bridge_comes_first(p->root, &(Error){}));
        return r;
}

/* Leaves it up, or wholly down. The services that this upgrade has stopped are started before the test. */
static int try_bridge(const Probe *p, const Upgrade *upgrade, BridgeState *state, KeptSet *set, Error *error) {
        state->failure = NULL;
        if (bring_up_and_test(p, upgrade, state, set, error) < 0)
                state->failure = arena_strdup(p->arena, error->message);

        return state->tested ? 0 : take_all_down(p->arena, error);
}

static void note_mismatch_time(const DriverFacts *driver, BridgeState *state) {
        if (driver_is_in_step(driver))
                state->since = 0;
        else if (state->since == 0)
                state->since = driver->upgrade.summary ? driver->upgrade.began : state->synced;
}

/* The run that the hook has announced, which may have brought only a revision; or else the one that the log blames for
 * the mismatch. It has no end if there is neither. */
static Upgrade last_upgrade(const DriverFacts *driver, const BridgeState *state) {
        if (state->run_began > 0)
                return (Upgrade){ .began = state->run_began, .ended = state->synced };
        return driver_is_in_step(driver) ? (Upgrade){} : driver->upgrade;
}

/* While no package run is under way. */
static int sync_settled(const Probe *p, BridgeState *state, bool restores_settings, Error *error) {
        const DriverFacts *driver = p->facts;
        Wish wish = wish_of(state->request);
        Upgrade upgrade = last_upgrade(driver, state);
        bool is_healthy = is_own_module(driver) && driver_is_in_step(driver);
        bool has_mismatch = is_own_module(driver) && !driver_is_in_step(driver);
        KeptSet set = {};
        int r;

        note_mismatch_time(driver, state);
        sync_kept(p, state);

        if (wish == WISH_UP || (wish == WISH_AUTO && has_mismatch))
                r = try_bridge(p, &upgrade, state, &set, error);
        else {
                /* First, since the CDI specs that are put back name the services' sockets. */
                if (wish == WISH_AUTO && is_healthy)
                        services_start_again(p->root, &upgrade);

                state->tested = false;
                r = take_all_down(p->arena, error);
        }
        if (r < 0)
                return r;

        bool follows_upgrade = is_healthy ? state->run_began > 0 : state->tested;
        if (follows_upgrade && restores_settings && wish_allows_bridge(wish))
                gpu_settings_give_back(p->arena, driver);
        if (is_healthy)
                gpu_settings_note(p->arena, driver);

        state->run_began = 0;
        state->stamp = bridge_stamp(p);

        /* A spec that another program wrote just before the stamp was taken would otherwise go unnoticed. */
        if (state->tested && set.version)
                specs_redirect(p->arena, &set, error);
        return 0;
}

static int redirect_specs(const Probe *p, Error *error) {
        KeptSet set;

        int r = kept_read(p->root, p->facts->loaded, &set, error);
        if (r < 0)
                return r;

        return specs_redirect(p->arena, &set, error);
}

int bridge_sync(const char *target, bool restores_settings, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root root = { .arena = arena };
        Wish wish = wish_of(target);

        _cleanup_(closep) int lock = bridge_lock(error);
        if (lock < 0)
                return lock;

        DriverFacts driver = observe_driver_files(&root);
        const Probe *p = &(Probe){ &root, arena, &driver };
        BridgeState state = bridge_state_read(p);

        /* A spec cannot wait for the end of the package run, as all else does. */
        if (driver.consumers.spec_is_exposed && wish_allows_bridge(wish))
                return redirect_specs(p, error);

        /* Its ldconfig could undo ours, and the files may be of two versions. */
        if (driver.transaction.sign && wish == WISH_UP)
                return fail(error, -EAGAIN, "%s", driver.transaction.sign);

        int r = check_loaded_is_known(&driver, error);
        if (r < 0 && wish_allows_bridge(wish))
                return r;

        if (!is_same_request(arena, state.request, target))
                state.failure = NULL;
        state.request = target;
        state.loaded = driver.loaded;
        state.synced = clock_now(CLOCK_REALTIME);
        /* What is put off until the package run has ended leaves it outdated. */
        state.stamp = 0;

        if (r >= 0 && !driver.transaction.sign)
                r = sync_settled(p, &state, restores_settings, error);
        else if (wish != WISH_AUTO) {
                state.tested = false;
                r = take_all_down(arena, error);
        }
        if (r < 0)
                return r;

        return bridge_state_write(arena, &state, error);
}

int bridge_before_upgrade(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root root = { .arena = arena };
        usec_t now = clock_now(CLOCK_REALTIME);

        _cleanup_(closep) int lock = bridge_lock(error);
        if (lock < 0)
                return lock;

        DriverFacts driver = observe_driver_files(&root);
        const Probe *p = &(Probe){ &root, arena, &driver };
        BridgeState state = bridge_state_read(p);

        if (!is_own_module(&driver))
                return check_loaded_is_known(&driver, error);

        /* unattended-upgrades calls the hook for each of its steps, with the driver half upgraded. */
        bool is_up = streq(driver.bridge.version, driver.loaded);
        if (state.run_began > 0 && (is_up || state.failure)) {
                if (is_up)
                        bridge_prune_linker_cache(arena);
                return is_up;
        }

        if (state.run_began == 0) {
                state.run_began = now;
                gpu_settings_note(arena, &driver);
        }

        int r = 0;
        if (!is_up && wish_allows_bridge(wish_of(state.request))) {
                r = try_bridge(p, &(Upgrade){}, &state, &(KeptSet){}, error);
                is_up = state.tested;
        }

        if (is_up)
                bridge_prune_linker_cache(arena);

        /* Only now: a probe that saw the run without the bridge would have the host fenced. */
        state.loaded = driver.loaded;
        state.stamp = 0;
        if (bridge_state_write(arena, &state, error) < 0 || r < 0)
                return -EIO;

        if (!is_up && state.failure)
                log_warning("The bridge is down: %s.", state.failure);
        return is_up;
}

static int regenerate_specs(const Root *root, Error *error) {
        DriverFacts driver = observe_driver_files(root);

        FOREACH(spec, driver.cdi_specs) {
                if (spec->foreign)
                        continue;

                log_info("Regenerating %s, which %s.", spec->path, spec->detail);

                int r = cdi_regenerate(spec->path, arena_printf(root->arena, "%s/cdi", state_directory()), error);
                if (r < 0)
                        return r;
        }
        return 0;
}

int bridge_regenerate_specs(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        KeptSet set;
        Error cause;

        _cleanup_(closep) int lock = bridge_lock(error);
        if (lock < 0)
                return lock;

        /* A spec that we have redirected would no longer be ours once it is regenerated. */
        int r = specs_put_back(arena, error);
        if (r >= 0)
                r = regenerate_specs(root, error);

        /* The next sync reports a failure of this. */
        const char *version = bridge_link_version(root);
        if (version && kept_read(root, version, &set, &cause) >= 0)
                specs_redirect(arena, &set, &cause);
        return r;
}

int bridge_mend(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root *root = &(Root){ .arena = arena };
        DriverFacts driver = {};

        _cleanup_(closep) int lock = bridge_lock(error);
        if (lock < 0)
                return lock;

        probe_loaded(&(Probe){ root, arena, &driver });
        int r = check_loaded_is_known(&driver, error);
        if (r < 0)
                return r;

        if (driver.loaded && streq(bridge_link_version(root), driver.loaded))
                return 0;

        if (!root_exists(root, BRIDGE_LINKER_FILE))
                return 0;

        log_info("Removing what the bridge has left.");
        r = bridge_take_down(arena, error);
        if (r < 0)
                return r;

        /* If this fails, the file stays, and it is tried again when the module is loaded. */
        r = regenerate_specs(root, error);
        if (r < 0)
                return r;

        return bridge_remove_linker_file(error);
}

int bridge_remove(Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        _cleanup_(closep) int lock = bridge_lock(error);
        int r = lock < 0 ? lock : take_all_down(arena, error);

        kept_retain(NULL, NULL);
        return r;
}
