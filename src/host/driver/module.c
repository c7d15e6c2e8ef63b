#include "host/driver/module.h"
#include "host/driver/modinfo.h"
#include "host/driver/modprobe.h"
#include "host/driver/module-cache.h"
#include "host/packages/installed.h"

#define LOCKDOWN_PATH "/sys/kernel/security/lockdown"

static int read_module(const Probe *p, const char *path, Modinfo *ret) {
        const char *resolved;

        int r = root_resolve(p->root, path, &resolved);
        if (r < 0)
                return r;

        const char *entry = module_cache_entry(p->root, resolved, "");
        if (module_cache_get(p->arena, entry, ret))
                return 0;

        r = modinfo_read(p->arena, root_outer_path(p->root, resolved), ret);
        if (r < 0)
                return r;

        module_cache_put(p->arena, entry, ret);
        if (p->root->sightings)
                root_keep(p->root, resolved, modinfo_stub(p->arena, ret));
        return 0;
}

static bool firmware_exists(const Probe *p, const char *release, const char *name) {
        const char *custom_folder = probe_line(p, "/sys/module/firmware_class/parameters/path", NEED_OPTIONAL);
        const char *folders[] = {
                or_else(custom_folder, "/lib/firmware"),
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

/* The file lists the modes, with the active one in brackets. */
static bool is_locked_down(const char *modes) {
        return modes && strchr(modes, '[') && !strstr(modes, "[none]");
}

static bool is_read_or_absent(int r) {
        return r >= 0 || errno_is_absent(r);
}

/* What makes this kernel insist on signatures, or NULL. Secure Boot alone does not. */
static const char *signature_enforcement(const Probe *p, bool *ret_known) {
        const char *enforce = NULL;
        const char *lockdown = NULL;

        int r = root_read_line(p->root, "/sys/module/module/parameters/sig_enforce", &enforce);
        bool enforce_known = is_read_or_absent(r);

        r = root_read_line(p->root, LOCKDOWN_PATH, &lockdown);
        probe_check(p, r, LOCKDOWN_PATH, NEED_OPTIONAL);
        bool lockdown_known = is_read_or_absent(r);

        *ret_known = enforce_known && lockdown_known;
        if (streq(enforce, "Y"))
                return "module.sig_enforce is on";
        if (is_locked_down(lockdown))
                return "the kernel is locked down";
        return NULL;
}

static Answer key_is_enrolled(const Probe *p, const char *signer) {
        Strings keys = probe_grep(p, "/proc/keys", "*?asymmetri*", NEED_OPTIONAL);

        /* Only root sees the kernel's own keys. Anybody else gets no error, just a file without them. */
        if (keys.n == 0) {
                probe_denied(p, "/proc/keys", /* essential= */ false);
                return ANSWER_UNKNOWN;
        }
        if (!signer)
                return ANSWER_UNKNOWN;

        const char *description = arena_printf(p->arena, " %s: ", signer);
        FOREACH(key, keys)
                if (strstr(*key, description))
                        return ANSWER_YES;
        return ANSWER_NO;
}

static const char *describe_enrolment(Answer enrolled) {
        if (enrolled == ANSWER_YES)
                return "is among the kernel's keys";
        if (enrolled == ANSWER_NO)
                return "is not among the kernel's keys";
        return "is not known to be among the kernel's keys";
}

/* Whether this version is loaded now, and the kernel found its signature valid. */
static bool signature_was_accepted(const Probe *p, const Modinfo *info) {
        const char *taint = probe_line(p, "/sys/module/nvidia/taint", NEED_OPTIONAL);

        if (!info->is_signed || !streq(p->facts->loaded, info->version))
                return false;

        /* E marks a module that was loaded without a valid signature. */
        return taint && !strchr(taint, 'E');
}

static void judge_signature(const Probe *p, const Modinfo *info, Module *module) {
        bool known;
        const char *enforcement = signature_enforcement(p, &known);
        bool accepted = signature_was_accepted(p, info);

        if (accepted || !enforcement) {
                module->signature_passes = ANSWER_UNKNOWN;
                if (accepted || known)
                        module->signature_passes = ANSWER_YES;
                if (!known)
                        module->signature_detail = "the kernel's lockdown state cannot be read";
                return;
        }

        if (!info->is_signed) {
                module->signature_passes = ANSWER_NO;
                module->signature_detail = arena_printf(p->arena, "%s, and it is not signed", enforcement);
                return;
        }

        Answer enrolled = key_is_enrolled(p, info->signer);
        module->signature_passes = enrolled;
        module->signature_detail = arena_printf(p->arena, "%s, and its signer \"%s\" %s", enforcement,
                                                or_else(info->signer, "unknown"), describe_enrolment(enrolled));
}

static bool is_module_of_version(const Probe *p, const char *path, const char *version) {
        Modinfo info;

        if (!matches(path, MODULE_SUFFIXES("*")))
                return false;
        if (read_module(p, path, &info) < 0)
                return false;

        return streq(info.version, version);
}

/* depmod lists only the winner among modules of one name, so the others have to be searched for. */
static void find_hidden(const Probe *p, const char *folder, const char *version, Module *module) {
        static const char *const places[] = { "*", "*/*", "kernel/drivers/video", "extra/*/*/*", "weak-updates/*/*/*" };
        const Root unrecorded = root_unrecorded(p->root, p->arena);
        const char *stem = module_file_stem(p->arena, module->path);

        FOREACH_ELEMENT(place, places) {
                Strings paths = root_glob(&unrecorded, arena_printf(p->arena, "%s/%s/%s.ko*", folder, *place, stem));

                FOREACH(path, paths) {
                        if (streq(*path, module->path))
                                continue;
                        if (!is_module_of_version(p, *path, version))
                                continue;

                        module->hidden_path = *path;
                        module->hidden_owner = package_of_module(p, *path, version);
                        return;
                }
        }
}

static const char *find_build_log(const Probe *p, const char *version, const char *release) {
        const char *patterns[] = {
                arena_printf(p->arena, "/var/lib/dkms/nvidia*/%s/build/make.log", version),
                arena_printf(p->arena, "/var/cache/akmods/nvidia*/%s*%s.failed.log", version, release),
        };

        FOREACH_ELEMENT(pattern, patterns) {
                Strings logs = root_glob(p->root, *pattern);

                if (logs.n > 0)
                        return logs.items[0];
        }
        return NULL;
}

static void explain_wrong_module(const Probe *p, const char *folder, const char *version, Module *module) {
        if (module->path) {
                module->owner = package_of_module(p, module->path, module->version);
                find_hidden(p, folder, version, module);
        }

        module->build_log = find_build_log(p, version, module->release);
}

static void probe_module_file(const Probe *p, const char *path, Module *module) {
        Modinfo info = {};

        int r = read_module(p, path, &info);
        if (!probe_check_linked(p, r, path, NEED_ESSENTIAL))
                return;

        module->path = path;
        module->version = info.version;
        judge_signature(p, &info, module);

        FOREACH(name, info.firmware)
                if (!firmware_exists(p, module->release, *name))
                        APPEND(p->arena, module->missing_firmware, *name);
}

static Module probe_module(const Probe *p, const char *release) {
        const char *library_version = driver_library_version(p->facts);
        ModprobeChoice choice = modprobe_choose(p, release);
        Module module = { .release = release };

        p->facts->blacklist = choice.blacklist;
        if (choice.vgpu)
                p->facts->vgpu = true;

        if (choice.path)
                probe_module_file(p, choice.path, &module);

        if (library_version && !streq(module.version, library_version))
                explain_wrong_module(p, choice.folder, library_version, &module);
        return module;
}

void probe_modules(const Probe *p, const char *release, const char *next_release) {
        p->facts->disk = probe_module(p, release);

        if (streq(next_release, release))
                p->facts->next = p->facts->disk;
        else if (next_release)
                p->facts->next = probe_module(p, next_release);
}
