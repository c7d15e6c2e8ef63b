#include "host/upgrade/prepare.h"
#include "base/log.h"
#include "base/paths.h"
#include "host/driver/build.h"
#include "host/driver/signature.h"
#include "host/upgrade/build-inputs.h"
#include "host/upgrade/build-reuse.h"
#include "host/upgrade/contents.h"
#include "host/upgrade/support.h"

#define FOLDER CACHE_DIRECTORY "/trial"
#define BUILDS FOLDER "/builds"

/* A build with debug information takes about so many times the size of its source. */
#define BUILD_GROWTH 12
/* For the package manager's database and logs, and for our own record. */
#define STATE_ROOM (32 * MEBIBYTE)

#define INITRAMFS_IMAGES "/boot/initrd.img-* initrd-* initramfs-*.img"
#define MODULE_FILES "nvidia.ko* nvidia-current.ko* nvidia-current-open.ko* nvidia-tesla.ko* nvidia-open.ko*"

/* The pending upgrade, and what has been read of its packages. */
typedef struct Upcoming {
        const Probe *p;
        const Pending *pending;
        Root unpacked;
        Demands sizes;
        const char *source; /* the name of its DKMS source, or NULL */
        Strings kernels;    /* that this would be built for */
} Upcoming;

static Root unpacked_root(Arena *arena) {
        return (Root){ .arena = arena, .folder = contents_tree(arena, FOLDER) };
}

static TestBuild test_build_of(const Root *unpacked, const char *source, const char *version, const char *release) {
        return (TestBuild){
                .folder = BUILDS,
                .sources = root_outer_path(unpacked, "/usr/src"),
                .name = source,
                .version = version,
                .release = release,
        };
}

static const char *newest_kernel(const Root *root) {
        Strings configurations = root_glob(root, "/boot/config-*");
        const char *newest = NULL;

        FOREACH(path, configurations) {
                const char *release = startswith(*path, "/boot/config-");

                if (!newest || strverscmp(release, newest) > 0)
                        newest = release;
        }
        return newest;
}

static Strings kernels_to_build_for(const Probe *p, const Pending *pending) {
        const char *releases[] = {
                p->facts->disk.release,
                p->facts->next.release,
                /* A .deb builds for this one too, and fails to install if it cannot. */
                streq(pending->manager, "apt") ? newest_kernel(p->root) : NULL,
        };
        Strings kernels = {};

        FOREACH_ELEMENT(release, releases)
                if (*release && root_exists(p->root, arena_printf(p->arena, "/lib/modules/%s/build/include", *release)))
                        strings_add(p->arena, &kernels, *release);
        return kernels;
}

static uint64_t source_size(const Upcoming *u) {
        uint64_t bytes = 0;

        FOREACH(size, u->sizes)
                if (matches(size->folder, "/usr/src/nvidia*"))
                        bytes += size->bytes;
        return bytes;
}

/* A rescue image is made once, and is much larger. */
static uint64_t initramfs_size(const Root *root) {
        Strings images = root_glob(root, INITRAMFS_IMAGES);
        uint64_t largest = 0;

        FOREACH(image, images) {
                struct stat st;

                if (!strstr(*image, "-rescue-") && root_stat(root, *image, &st) >= 0)
                        largest = MAX(largest, (uint64_t) st.st_size);
        }
        return largest;
}

/* Nothing that the upgrade removes is counted: the new files are written while the old ones are still there. */
static const char *room_blocker(const Upcoming *u) {
        Arena *arena = u->p->arena;
        uint64_t initramfs = initramfs_size(u->p->root);
        Demands demands = {};
        Error error;

        FOREACH(size, u->sizes)
                APPEND(arena, demands, *size);

        APPEND(arena, demands, { state_directory(), STATE_ROOM });
        APPEND(arena, demands, { "/boot", initramfs });
        if (u->pending->brings_kernel)
                APPEND(arena, demands, { "/boot", initramfs });

        /* DKMS may have to compile after all. Its modules are about as large as their source. */
        APPEND(arena, demands, { "/var/lib/dkms", BUILD_GROWTH * source_size(u) });
        APPEND(arena, demands, { "/lib/modules", u->kernels.n * source_size(u) });

        if (room_check(arena, demands, &error) < 0)
                return arena_printf(arena, "There is too little room for the upgrade: %s.", error.message);
        return NULL;
}

static void forget_other_kernels(const Upcoming *u) {
        Strings folders = root_glob(u->p->root, BUILDS "/*");

        FOREACH(folder, folders)
                if (!strings_contain(u->kernels, path_basename(*folder)))
                        tree_remove(*folder);
}

static const char *build_blocker(const Upcoming *u) {
        if (!u->source)
                return NULL;

        const char *input = build_input_among(u->pending->changes);
        if (input) {
                log_info("Going on without a trial build: the upgrade also installs %s, which the build needs.", input);
                return NULL;
        }

        forget_other_kernels(u);
        FOREACH(release, u->kernels) {
                TestBuild build = test_build_of(&u->unpacked, u->source, u->pending->version, *release);

                build.room = BUILD_GROWTH * source_size(u);

                const char *blocker = test_build_run(u->p->arena, &build);
                if (blocker)
                        return blocker;
        }
        return NULL;
}

/* One that was built on trial or that a package has precompiled, for whichever kernel; or NULL. */
static const char *new_module(const Upcoming *u) {
        static const char *const places[] = { "*", "*/*", "*/*/*", "*/*/*/*" };
        static const char *const folders[] = { "/lib/modules", "/usr/lib/modules" };

        Strings paths = root_glob(u->p->root, BUILDS "/*/module/" MODULE_FILES);
        if (paths.n > 0)
                return paths.items[0];

        FOREACH_ELEMENT(folder, folders)
                FOREACH_ELEMENT(place, places) {
                        paths = root_glob(&u->unpacked,
                                          arena_printf(u->p->arena, "%s/*/%s/" MODULE_FILES, *folder, *place));
                        if (paths.n > 0)
                                return root_outer_path(&u->unpacked, paths.items[0]);
                }
        return NULL;
}

/* The installed version is the diagnosis's to judge. */
static const char *gpu_blocker(const Upcoming *u) {
        if (streq(u->pending->version, driver_library_version(u->p->facts)))
                return NULL;
        return support_blocker(u->p, &u->unpacked, u->pending->version, new_module(u));
}

static const char *key_blocker(const Upcoming *u) {
        if (u->source)
                return signature_blocker_to_dkms(u->p);

        const char *module = new_module(u);
        return module ? signature_blocker(u->p, module) : NULL;
}

const char *prepare_trial(const Probe *p, Packages installed, const Pending *pending) {
        /* The GPUs are judged twice: the list may spare a build, and the built module tells its flavour and aliases. */
        static const char *(*const checks[])(const Upcoming *) = {
                gpu_blocker, key_blocker, room_blocker, build_blocker, gpu_blocker,
        };
        Upcoming u = { .p = p, .pending = pending, .unpacked = unpacked_root(p->arena) };
        Error error;

        build_reuse_withdraw();

        int r = contents_read(p->arena, pending->files, FOLDER, &u.sizes, &error);
        if (r == -ENOENT) {
                log_warning("Going on without a trial of the upgrade: %s.", error.message);
                return NULL;
        }
        if (r < 0)
                return arena_printf(p->arena, "The downloaded packages cannot be unpacked: %s.", error.message);

        u.source = build_dkms_source(&u.unpacked, pending->version);
        u.kernels = kernels_to_build_for(p, pending);

        FOREACH_ELEMENT(check, checks) {
                const char *blocker = (*check)(&u);
                if (blocker)
                        return blocker;
        }
        return NULL;
}

void prepare_before_install(const Pending *pending) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const Root unpacked = unpacked_root(arena);
        Strings releases = {};

        build_reuse_withdraw();
        if (!pending->version || build_input_among(pending->changes))
                return;

        const char *source = build_dkms_source(&unpacked, pending->version);
        if (!source)
                return;

        /* All are compared before the first offer, which is itself a change of DKMS's settings. */
        Strings folders = root_glob(&(Root){ .arena = arena }, BUILDS "/*");
        FOREACH(folder, folders) {
                TestBuild build = test_build_of(&unpacked, source, pending->version, path_basename(*folder));

                if (test_build_is_current(arena, &build))
                        APPEND(arena, releases, build.release);
                else
                        log_info("Not reusing the trial build for kernel %s: it is out of date.", build.release);
        }

        FOREACH(release, releases) {
                TestBuild build = test_build_of(&unpacked, source, pending->version, *release);

                build_reuse_offer(arena, &build);
        }
}

/* The build stays, for an install that has to be tried again. The next survey removes it if nothing waits. */
void prepare_after_install(const Pending *pending) {
        build_reuse_withdraw();
}

void prepare_forget(void) {
        build_reuse_withdraw();
        contents_forget(FOLDER);
}
