#include <inttypes.h>

#include "base/sentence.h"
#include "core/upgrade/packages.h"

#define BUILDS_MODULE "*nvidia*dkms* akmod-nvidia*"
#define LIBRARIES                                                                                             \
        "libnvidia-compute* libnvidia-ml libnvidia*-ml1 libcuda1* libnvidia-*-cuda1 nvidia-driver-cuda-libs " \
        "nvidia-driver-NVML xorg-x11-drv-nvidia*-cuda-libs"
#define FIRMWARE "firmware-nvidia*-gsp nvidia-kmod-common"
#define FABRIC_MANAGER "nvidia-fabric*manager nvidia-fabric*manager-[0-9]*"

#define RPM_KERNELS "kernel kernel-core kernel-modules* kernel-devel* kernel-uki* kernel-64k*"
#define LINUX_WITHOUT_KERNEL                                                                               \
        "linux-base* linux-firmware* linux-libc-dev* linux-sound-* linux-*-common linux-doc* linux-perf* " \
        "linux-cpupower linux-kbuild-* linux-compiler-* linux-source*"

/* How a pattern is spelled. */
typedef struct Syntax {
        const char *number;
        const char *optional_number; /* with the dash before it */
        const char *special;         /* characters that need brackets to stand for themselves */
        const char *end;
} Syntax;

static const Syntax regex_syntax = {
        .number = "[0-9]+",
        .optional_number = "(-[0-9]+)?",
        .special = ".+",
        .end = "(:|$)",
};

static const Syntax glob_syntax = {
        .number = "[0-9]*",
        .optional_number = "*",
        .special = "",
        .end = "",
};

bool package_builds_module(const char *name) {
        /* Ubuntu's metapackage for precompiled modules is nvidia-headless-no-dkms-550. */
        if (strstr(name, "-no-dkms"))
                return false;
        return package_moves_with_driver(name) && matches(name, BUILDS_MODULE);
}

bool package_is_core(const char *name) {
        return package_builds_module(name) || matches(name, LIBRARIES " " FIRMWARE);
}

bool package_is_essential(const char *name) {
        return package_is_core(name) || matches(name, FABRIC_MANAGER);
}

void packages_mark_driver(Arena *arena, Packages installed) {
        Strings sources = {};

        FOREACH(package, installed)
                if (package->source && package_is_core(package->name))
                        strings_add(arena, &sources, package->source);

        FOREACH(package, installed)
                package->of_driver =
                        package_moves_with_driver(package->name) || strings_contain(sources, package->source);
}

uint64_t package_branch(Arena *arena, const char *name) {
        Strings words = text_split(arena, name, "-:");

        if (!package_moves_with_driver(name))
                return 0;

        FOREACH(word, words) {
                /* A kernel's release begins here, and its ABI number may have three digits too. */
                if (strchr(*word, '.'))
                        break;
                if (matches(*word, "[1-9][0-9][0-9]"))
                        return version_branch(*word);
        }
        return 0;
}

const char *package_rename(Arena *arena, const char *name, uint64_t branch) {
        uint64_t old = package_branch(arena, name);

        if (old == 0)
                return name;

        const char *old_word = arena_printf(arena, "-%" PRIu64, old);
        const char *found = strstr(name, old_word);
        if (!found)
                return name;

        const char *new_word = branch > 0 ? arena_printf(arena, "-%" PRIu64, branch) : "";
        return arena_printf(arena, "%.*s%s%s", (int) (found - name), name, new_word, found + strlen(old_word));
}

bool package_is_rpm_kernel(const char *name) {
        return matches(name, RPM_KERNELS);
}

const char *release_stem(Arena *arena, const char *release) {
        static const char *const tags[] = { ".el", ".fc", ".amzn" };

        assert(release);

        FOREACH_ELEMENT(tag, tags) {
                const char *found = strstr(release, *tag);
                if (found)
                        return arena_strndup(arena, release, (size_t) (found - release));
        }
        return release;
}

bool package_belongs_to_kernel(Arena *arena, const Package *package, const char *release) {
        const char *stem = release_stem(arena, release);

        if (package_is_rpm_kernel(package->name))
                return streq(release_stem(arena, package->version), stem);
        return endswith(package->name, arena_printf(arena, "-%s", stem));
}

/* Whether an upgrade of this package can install a new kernel. With dpkg, only a metapackage's can. */
static bool package_brings_kernels(const char *name) {
        if (package_is_rpm_kernel(name))
                return true;
        if (package_is_per_kernel(name) || matches(name, LINUX_WITHOUT_KERNEL))
                return false;
        return matches(name, "linux-*");
}

const Package *package_find(Packages packages, const char *name) {
        FOREACH(package, packages)
                if (streq(package->name, name))
                        return package;
        return NULL;
}

bool packages_build_modules(Packages packages) {
        FOREACH(package, packages)
                if (package_builds_module(package->name))
                        return true;
        return false;
}

bool packages_are_precompiled(Packages installed) {
        FOREACH(package, installed)
                if (package->of_driver && package_brings_kernels(package->name))
                        return true;
        return !packages_build_modules(installed);
}

/* rpm can have several versions of one name installed. */
static void add_once(Arena *arena, Packages *packages, const Package *package) {
        if (!package_find(*packages, package->name))
                APPEND(arena, *packages, *package);
}

Packages packages_gated(Arena *arena, Packages installed) {
        Packages gated = {};
        bool has_driver = false;

        FOREACH(package, installed) {
                if (!package->of_driver)
                        continue;

                add_once(arena, &gated, package);
                if (package_driver_version(arena, package->version))
                        has_driver = true;
        }

        /* An exporter or the like, beside a driver from the .run installer. */
        if (!has_driver)
                return (Packages){};
        if (!packages_are_precompiled(installed))
                return gated;

        FOREACH(package, installed)
                if (package_brings_kernels(package->name))
                        add_once(arena, &gated, package);
        return gated;
}

const char *gate_refusal(Arena *arena, const Pending *pending) {
        const char *warning = NULL;

        if (!pending->refusal)
                return NULL;
        if (pending->no_way_back)
                warning =
                        arena_printf(arena, "There would be no way back from the next one: %s.", pending->no_way_back);

        return SENTENCES(arena, "Upgrades=gate is refused on this host.", pending->refusal,
                         "The driver's upgrades are followed instead.", warning);
}

const char *package_pattern(Arena *arena, const char *name, bool regex) {
        const Syntax *syntax = regex ? &regex_syntax : &glob_syntax;
        const char *end = name + strcspn(name, ":"); /* without the architecture */
        Strings parts = {};

        while (name < end) {
                size_t dash = *name == '-' ? 1 : 0;
                size_t digits = strspn(name + dash, "0123456789");

                if (digits > 0) {
                        APPEND(arena, parts, dash > 0 ? syntax->optional_number : syntax->number);
                        name += dash + digits;
                        continue;
                }

                if (strchr(syntax->special, *name))
                        APPEND(arena, parts, arena_printf(arena, "[%c]", *name));
                else
                        APPEND(arena, parts, arena_strndup(arena, name, 1));
                name++;
        }

        APPEND(arena, parts, syntax->end);
        return strings_join(arena, parts, "");
}

const char *package_exact_pattern(Arena *arena, const char *name) {
        const char *pattern = arena_strndup(arena, name, strcspn(name, ":"));

        pattern = text_replace(arena, pattern, ".", "[.]");
        pattern = text_replace(arena, pattern, "+", "[+]");
        return arena_printf(arena, "%s%s", pattern, regex_syntax.end);
}
