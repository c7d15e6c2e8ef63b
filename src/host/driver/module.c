#include "host/driver/module.h"
#include "host/driver/modinfo.h"
#include "host/driver/modprobe.h"
#include "host/driver/module-cache.h"
#include "host/packages/installed.h"

static int read_module(const Probe *p, const char *path, Modinfo *ret) {
        const char *resolved;

        int r = root_resolve(p->root, path, &resolved);
        if (r < 0)
                return r;

        const char *entry = module_cache_entry(p->root, resolved, "");
        if (module_cache_get(p->arena, entry, ret))
                return 0;

        r = modinfo_read(p->arena, root_outer_path(p->root, resolved), ret);
        if (r >= 0)
                module_cache_put(p->arena, entry, ret);
        if (r >= 0 && p->root->sightings)
                root_keep(p->root, resolved, modinfo_stub(p->arena, ret));
        return r;
}

static bool firmware_exists(const Probe *p, const char *release, const char *name) {
        const char *folders[] = {
                or_else(probe_line(p, "/sys/module/firmware_class/parameters/path", NEED_OPTIONAL), "/lib/firmware"),
                arena_printf(p->arena, "/lib/firmware/updates/%s", release),
                "/lib/firmware/updates",
                arena_printf(p->arena, "/lib/firmware/%s", release),
                "/lib/firmware",
        };
        static const char *const suffixes[] = { "", ".xz", ".zst" };

        FOREACH_ELEMENT(folder, folders)
                FOREACH_ELEMENT(suffix, suffixes)
                        if (root_exists(p->root, arena_printf(p->arena, "%s/%s%s", *folder, name, *suffix)))
                                return true;
        return false;
}

/* What makes this kernel insist on signatures, or NULL. Secure Boot alone does not. */
static const char *signature_enforcement(const Probe *p, bool *ret_known) {
        const char *enforce = NULL, *lockdown = NULL;

        int a = root_read_line(p->root, "/sys/module/module/parameters/sig_enforce", &enforce);
        int b = root_read_line(p->root, "/sys/kernel/security/lockdown", &lockdown);
        probe_check(p, b, "/sys/kernel/security/lockdown", NEED_OPTIONAL);

        *ret_known = (a >= 0 || errno_is_absent(a)) && (b >= 0 || errno_is_absent(b));
        if (streq(enforce, "Y"))
                return "module.sig_enforce is on";
        return lockdown && strchr(lockdown, '[') && !strstr(lockdown, "[none]") ? "the kernel is locked down" : NULL;
}

static Answer key_is_enrolled(const Probe *p, const char *signer) {
        /* Only root sees the kernel's own keys; to anybody else the file is just short. */
        Strings keys = probe_grep(p, "/proc/keys", "*?asymmetri*", NEED_OPTIONAL);

        if (keys.n == 0)
                probe_unreadable(p, "/proc/keys", strerror(EACCES), false);
        if (keys.n == 0 || !signer)
                return ANSWER_UNKNOWN;

        FOREACH(key, keys)
                if (strstr(*key, arena_printf(p->arena, " %s: ", signer)))
                        return ANSWER_YES;
        return ANSWER_NO;
}

static void judge_signature(const Probe *p, const Modinfo *info, Module *module) {
        bool known;
        const char *enforcement = signature_enforcement(p, &known);
        const char *taint = probe_line(p, "/sys/module/nvidia/taint", NEED_OPTIONAL);

        /* E marks a module that was let in without a valid signature. */
        bool accepted_now = info->is_signed && taint && !strchr(taint, 'E') && streq(p->facts->loaded, info->version);

        if (!enforcement || accepted_now) {
                module->signature_passes = known || accepted_now ? ANSWER_YES : ANSWER_UNKNOWN;
                module->signature_detail = known ? NULL : "the kernel's lockdown state cannot be read";
        } else if (!info->is_signed) {
                module->signature_passes = ANSWER_NO;
                module->signature_detail = arena_printf(p->arena, "%s, and it is not signed", enforcement);
        } else {
                module->signature_passes = key_is_enrolled(p, info->signer);
                module->signature_detail =
                        arena_printf(p->arena, "%s, and its signer \"%s\" is %samong the kernel's keys", enforcement,
                                     or_else(info->signer, "unknown"),
                                     module->signature_passes == ANSWER_YES ? "" :
                                     module->signature_passes == ANSWER_NO  ? "not " :
                                                                              "not known to be ");
        }
}

/* depmod lists only the winner among modules of one name, so the others have to be looked for. */
static void find_hidden(const Probe *p, const char *folder, const char *version, Module *module) {
        const Root quiet = root_unrecorded(p->root, p->arena);
        const char *name = path_basename(module->path);
        const char *stem = arena_strndup(p->arena, name, strcspn(name, "."));
        static const char *const places[] = { "*", "*/*", "kernel/drivers/video", "extra/*/*/*", "weak-updates/*/*/*" };

        FOREACH_ELEMENT(place, places) {
                Strings paths = root_glob(&quiet, arena_printf(p->arena, "%s/%s/%s.ko*", folder, *place, stem));

                FOREACH(path, paths) {
                        Modinfo info;

                        if (!streq(*path, module->path) && matches(*path, MODULE_SUFFIXES("*")) &&
                            read_module(p, *path, &info) >= 0 && streq(info.version, version)) {
                                module->hidden_path = *path;
                                module->hidden_owner = package_of_module(p, *path, version);
                                return;
                        }
                }
        }
}

static void explain_wrong_module(const Probe *p, const char *folder, const char *version, Module *module) {
        if (module->path) {
                module->owner = package_of_module(p, module->path, module->version);
                find_hidden(p, folder, version, module);
        }

        Strings logs = root_glob(p->root, arena_printf(p->arena, "/var/lib/dkms/nvidia*/%s/build/make.log", version));
        if (logs.n == 0)
                logs = root_glob(p->root, arena_printf(p->arena, "/var/cache/akmods/nvidia*/%s*%s.failed.log", version,
                                                       module->release));
        module->build_log = logs.n > 0 ? logs.items[0] : NULL;
}

static Module examine(const Probe *p, const char *release) {
        const char *libraries = driver_library_version(p->facts);
        ModprobeChoice choice = modprobe_choose(p, release);
        Module module = { .release = release };
        Modinfo info = {};

        p->facts->blacklist = choice.blacklist;
        p->facts->vgpu |= choice.vgpu;

        if (choice.path && probe_check_linked(p, read_module(p, choice.path, &info), choice.path, NEED_ESSENTIAL)) {
                module.path = choice.path;
                module.version = info.version;
                judge_signature(p, &info, &module);

                FOREACH(name, info.firmware)
                        if (!firmware_exists(p, release, *name))
                                APPEND(p->arena, module.missing_firmware, *name);
        }

        if (libraries && !streq(module.version, libraries))
                explain_wrong_module(p, choice.folder, libraries, &module);
        return module;
}

void probe_modules(const Probe *p, const char *release, const char *next_release) {
        p->facts->disk = examine(p, release);

        if (streq(next_release, release))
                p->facts->next = p->facts->disk;
        else if (next_release)
                p->facts->next = examine(p, next_release);
}
