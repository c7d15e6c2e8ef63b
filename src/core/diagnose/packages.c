#include "core/diagnose/packages.h"

/* Names with a kernel's release in them, such as linux-image-6.8.0-9-generic. */
#define PER_KERNEL "*-[0-9].[0-9]*.[0-9]*-[0-9]* *-[0-9].[0-9]*.[0-9]*+*"
#define RPM_KERNELS "kernel kernel-core kernel-modules* kernel-devel* kernel-uki* kernel-64k*"
#define BUILDS_MODULE "*nvidia*dkms* akmod-nvidia*"
/* If one of these stays behind, the driver is in two versions. Others, such as Ubuntu's firmware, always do. */
#define ESSENTIAL                                                                                              \
        BUILDS_MODULE                                                                                          \
        " libnvidia-compute* libnvidia-ml1 libnvidia-ml libcuda1* nvidia-driver-cuda-libs nvidia-driver-NVML " \
        "xorg-x11-drv-nvidia*-cuda-libs nvidia-fabric*manager nvidia-fabric*manager-[0-9]* "                   \
        "firmware-nvidia-gsp nvidia-kmod-common"

bool package_moves_with_driver(const char *name) {
        if (matches(name,
                    "*nvidia-container* nvidia-docker* nvidia-cuda-* firmware-nvidia-graphics cuda-compat-* "
                    "linux-image-* linux-headers-* linux-tools-* linux-nvidia* linux-modules-[0-9]* "
                    "linux-modules-extra-* "
                    "libnvidia-egl-* nvidia-settings nvidia-prime nvidia-detect nvidia-profiler nvidia-gpu-firmware "
                    "*nvidia-ml-dev nvidia-opencl-dev nvidia-visual-profiler *-repo-*"))
                return false;
        return matches(name, "*nvidia* libcuda1* libcudadebugger1 libnvcuvid1 libnvoptix1 cuda-drivers*");
}

const Package *package_find(Packages packages, const char *name) {
        FOREACH(package, packages)
                if (streq(package->name, name))
                        return package;
        return NULL;
}

static bool brings_kernels(const char *name) {
        return matches(name, RPM_KERNELS) ||
               (matches(name, "linux-*") &&
                !matches(name, PER_KERNEL " linux-base* linux-firmware* linux-libc-dev* linux-sound-* "
                                          "linux-*-common linux-doc* linux-perf* linux-cpupower linux-kbuild-* "
                                          "linux-compiler-* linux-source*"));
}

static bool builds_modules(Packages packages) {
        FOREACH(package, packages)
                if (matches(package->name, BUILDS_MODULE))
                        return true;
        return false;
}

Packages packages_gated(Arena *arena, Packages installed) {
        Packages gated = {};

        FOREACH(package, installed)
                if (package_moves_with_driver(package->name) && !package_find(gated, package->name))
                        APPEND(arena, gated, *package);

        if (gated.n > 0 && !builds_modules(installed))
                FOREACH(package, installed)
                        if (brings_kernels(package->name) && !package_find(gated, package->name))
                                APPEND(arena, gated, *package);
        return gated;
}

const char *package_pattern(Arena *arena, const char *name, bool regex) {
        Strings parts = {};

        while (*name && *name != ':') {
                bool dash = *name == '-';
                size_t digits = strspn(name + dash, "0123456789");

                if (digits > 0 && dash)
                        APPEND(arena, parts, regex ? "(-[0-9]+)?" : "*");
                else if (digits > 0)
                        APPEND(arena, parts, regex ? "[0-9]+" : "[0-9]*");
                else
                        APPEND(arena, parts,
                               regex && strchr(".+", *name) ? arena_printf(arena, "[%c]", *name) :
                                                              arena_strndup(arena, name, 1));
                name += digits > 0 ? digits + dash : 1;
        }

        if (regex)
                APPEND(arena, parts, "(:|$)");
        return strings_join(arena, parts, "");
}

typedef struct Judge {
        Arena *arena;
        const Installation *host;
        Pending *pending;
        Packages after;
} Judge;

static const Change *change_of(const Judge *j, const char *name) {
        FOREACH(change, j->pending->changes)
                if (streq(change->name, name))
                        return change;
        return NULL;
}

static Packages installed_after(const Judge *j) {
        Packages after = {};

        FOREACH(package, j->host->packages)
                if (!change_of(j, package->name))
                        APPEND(j->arena, after, *package);
        FOREACH(change, j->pending->changes)
                if (change->to)
                        APPEND(j->arena, after, { change->name, change->to, false });
        return after;
}

static const char *judge_versions(const Judge *j) {
        const char *old = j->host->version;
        const Change *first = NULL;

        j->pending->version = old;
        FOREACH(change, j->pending->changes) {
                const char *version = version_find(j->arena, change->to);

                /* Some packages of the driver have version numbers of their own. */
                if (!version || !package_moves_with_driver(change->name) ||
                    !(change->from ? streq(version_find(j->arena, change->from), old) :
                                     matches(change->name, ESSENTIAL)))
                        continue;
                if (first && !streq(version, j->pending->version))
                        return arena_printf(j->arena,
                                            "The repository is half published: it has %s at %s, but %s at %s.",
                                            first->name, j->pending->version, change->name, version);

                first = change;
                j->pending->version = version;
        }

        FOREACH(package, j->after)
                if (!streq(j->pending->version, old) && matches(package->name, ESSENTIAL) &&
                    streq(version_find(j->arena, package->version), old))
                        return arena_printf(j->arena, "%s would stay at %s while the driver moves to %s: %s.",
                                            package->name, old, j->pending->version,
                                            package->held ?
                                                    "it is on hold" :
                                                    "it is pinned or locked, or the repository is half published");
        return NULL;
}

/* What names a kernel in the name of a module package: "5.14.0-427.22.1" of "5.14.0-427.22.1.el9_4.x86_64". */
static const char *release_stem(Arena *arena, const char *release) {
        static const char *const tags[] = { ".el", ".fc", ".amzn" };

        FOREACH_ELEMENT(tag, tags)
                if (strstr(release, *tag))
                        return arena_strndup(arena, release, (size_t) (strstr(release, *tag) - release));
        return release;
}

static const char *judge_removals(const Judge *j) {
        const char *running = release_stem(j->arena, j->host->running.release);

        FOREACH(change, j->pending->changes) {
                bool old_kernel = matches(change->name, RPM_KERNELS) &&
                                  !streq(release_stem(j->arena, or_else(change->from, "")), running);

                if (!change->to && !old_kernel && !package_moves_with_driver(change->name))
                        return arena_printf(j->arena, "The upgrade would remove %s, which is no part of the driver.",
                                            change->name);
        }
        return NULL;
}

static const char *incoming_kernel(const Judge *j) {
        const char *newest = NULL;

        FOREACH(change, j->pending->changes) {
                const char *release = NULL;

                if (change->to && matches(change->name, "kernel kernel-core"))
                        release = change->to;
                else if (change->to && !change->from && matches(change->name, "linux-image-[0-9]*"))
                        release = startswith(change->name, "linux-image-");
                if (release && (!newest || strverscmp(release, newest) > 0))
                        newest = release;
        }
        return newest;
}

/* Whether that kernel will have a module of the new version. */
static bool is_covered(const Judge *j, Kernel kernel) {
        const char *stem = release_stem(j->arena, kernel.release);
        bool same_version = streq(j->pending->version, j->host->version);

        /* DKMS takes missing headers for a success. */
        if (builds_modules(j->after))
                return kernel.has_headers || (same_version && kernel.has_module) ||
                       package_find(j->after, arena_printf(j->arena, "linux-headers-%s", kernel.release));

        FOREACH(package, j->after) {
                /* The last is built against RHEL's stable kernel interface, and serves them all. */
                bool serves = streq(package->name, kernel.module_package) ||
                              (package_moves_with_driver(package->name) &&
                               endswith(package->name, arena_printf(j->arena, "-%s", stem))) ||
                              streq(package->name, "kmod-nvidia");

                if (serves && (same_version || change_of(j, package->name)))
                        return true;
        }
        FOREACH(change, j->pending->changes)
                if (!change->to && (streq(change->name, kernel.module_package) || endswith(change->name, stem)))
                        return false;
        return same_version && kernel.has_module;
}

static const char *judge_kernels(const Judge *j) {
        const char *incoming = incoming_kernel(j);
        Kernel running = j->host->running, next = incoming ? (Kernel){ .release = incoming } : j->host->next;
        bool next_is_covered = next.release && is_covered(j, next);

        j->pending->brings_kernel = incoming;
        j->pending->needs_reboot = !is_covered(j, running);

        if (next_is_covered || !(incoming || next.has_module || j->pending->needs_reboot))
                return NULL;
        return arena_printf(j->arena, "After the upgrade, kernel %s%s would have no module of driver %s: %s.",
                            or_else(next.release, running.release), next.release ? ", which the next boot starts," : "",
                            j->pending->version,
                            builds_modules(j->after) ? "its headers are not installed" :
                                                       "the repository has none for it");
}

void upgrade_judge(Arena *arena, const Installation *host, Pending *pending) {
        Judge j = { arena, host, pending, {} };

        j.after = installed_after(&j);
        const char *versions = judge_versions(&j);

        if (pending->changes.n > 0 && !pending->objection)
                pending->objection = or_else(versions, or_else(judge_removals(&j), judge_kernels(&j)));
}
