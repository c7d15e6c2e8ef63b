#include <arpa/inet.h>

#include "host/driver/modinfo.h"
#include "host/driver/modprobe.h"

#define INDEX_MAX (64 * MEBIBYTE)
#define INDEX_MAGIC 0xb007f457
#define NVIDIA_RULES "alias*nvidia* blacklist*nvidia* install*nvidia*"
#define ALL_RULES "alias?* install?*"
/* What an "install" rule runs in order to keep a module out. */
#define DISABLERS "false true off null"

DEFINE_CLEANUP(struct kmod_list *, kmod_module_unref_list)

const char *modprobe_rule_target(Arena *arena, const char *command) {
        Strings commands = text_split(arena, command, ";&|(){}");

        FOREACH(one, commands) {
                Strings words = text_split(arena, *one, WHITESPACE);
                bool is_modprobe = false;

                FOREACH(word, words) {
                        if (is_modprobe && matches(*word, "nvidia*") &&
                            !matches(*word, "*[-_]uvm *[-_]drm *[-_]modeset *[-_]peermem"))
                                return *word;
                        is_modprobe |= streq(path_basename(*word), "modprobe");
                }
        }
        return NULL;
}

/* libkmod would follow absolute links, such as Debian's alternatives, out of the root. So it is given resolved files.
 */
static const char *const *configuration_files(const Probe *p, const char *rule_globs, ModprobeChoice *choice) {
        static const char *const folders[] = { "/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib" };
        Strings seen = {}, files = {};

        FOREACH_ELEMENT(parent, folders) {
                const char *folder = arena_printf(p->arena, "%s/modprobe.d", *parent);
                Strings names = probe_list(p, folder, "*.conf", NEED_IF_PERMITTED);

                FOREACH(name, names) {
                        const char *path = arena_printf(p->arena, "%s/%s", folder, *name), *resolved = NULL;
                        Strings rules = {};

                        if (strings_contain(seen, *name))
                                continue;
                        APPEND(p->arena, seen, *name);

                        /* A link to /dev/null only masks a file of the same name. */
                        int r = root_resolve(p->root, path, &resolved);
                        if (r >= 0 && !streq(resolved, "/dev/null"))
                                r = root_grep(p->root, resolved, rule_globs, &rules);
                        if (probe_check(p, r, path, NEED_IF_PERMITTED) && rules.n > 0)
                                APPEND(p->arena, files, root_outer_path(p->root, resolved));

                        FOREACH(rule, rules) {
                                const char *verb = text_word(p->arena, *rule, 0),
                                           *argument = text_word(p->arena, *rule, 2);

                                if (streq(text_word(p->arena, *rule, 1), "nvidia") &&
                                    (streq(verb, "blacklist") || matches(path_basename(argument), DISABLERS)))
                                        choice->blacklist = arena_printf(p->arena, "\"%s\" in %s", *rule, path);
                        }
                }
        }

        APPEND(p->arena, files, NULL);
        return files.items;
}

static void read_command_line(const Probe *p, ModprobeChoice *choice) {
        Strings words = text_split(p->arena, probe_line(p, "/proc/cmdline", NEED_OPTIONAL), WHITESPACE), kept = {};

        FOREACH(word, words)
                if (matches(*word, "modprobe.blacklist=* module_blacklist=*") &&
                    strings_contain(text_split(p->arena, *word, "=,"), "nvidia")) {
                        choice->blacklist = arena_printf(p->arena, "%s on the kernel's command line", *word);
                        APPEND(p->arena, kept, *word);
                }

        /* The rest of it can hold secrets. */
        root_keep_text(p->root, "/proc/cmdline", strings_join(p->arena, kept, " "));
}

/* libkmod opens the indexes itself: it would hang on a FIFO, leave the root by a link, and take damage for "no such
 * module". */
static bool indexes_are_sound(const Probe *p, const char *folder) {
        Strings names = probe_list(p, folder, "modules.*.bin modules.softdep modules.weakdep modules.builtin.modinfo",
                                   NEED_ESSENTIAL);

        FOREACH(name, names) {
                const char *path = arena_printf(p->arena, "%s/%s", folder, *name), *link;
                uint32_t header[3] = {};
                struct stat st = {};
                Bytes index;

                _cleanup_(closep) int fd = root_open(p->root, path);
                int r = !root_is_live(p->root) && root_readlink(p->root, path, &link) >= 0 ? -EXDEV : fd;

                /* The root node is written last, so its offset shows whether the file is whole. */
                if (r >= 0 && endswith(*name, ".bin") &&
                    (fstat(fd, &st) < 0 || st.st_size > 0 || streq(*name, "modules.dep.bin")) &&
                    (read(fd, header, sizeof header) != sizeof header || ntohl(header[0]) != INDEX_MAGIC ||
                     (ntohl(header[2]) & 0x0fffffff) > st.st_size))
                        r = -EBADMSG;
                if (r < 0) {
                        probe_unreadable(p, path, describe_errno(r), true);
                        return false;
                }

                if (p->root->sightings && endswith(*name, ".bin") && root_read(p->root, path, INDEX_MAX, &index) >= 0)
                        root_keep(p->root, path, index);
        }
        return true;
}

static struct kmod_module *lookup(struct kmod_ctx *context, const char *name) {
        _cleanup_(kmod_module_unref_listp) struct kmod_list *list = NULL;

        return kmod_module_new_from_lookup(context, name, &list) >= 0 && list ? kmod_module_get_module(list) : NULL;
}

static const char *path_of(const Probe *p, struct kmod_module *module) {
        const char *path = module ? kmod_module_get_path(module) : NULL;

        return arena_strdup(p->arena, or_else(startswith(path, or_else(p->root->folder, "")), path));
}

/* NULL if that kernel has no modules, or their indexes cannot be read. */
static struct kmod_ctx *open_context(const Probe *p, const char *release, const char *rule_globs,
                                     ModprobeChoice *choice) {
        const char *folder = arena_printf(p->arena, "/lib/modules/%s", release);
        const char *const *configuration = configuration_files(p, rule_globs, choice);

        int r = root_resolve(p->root, folder, &choice->folder);
        if (errno_is_absent(r) && !root_exists(p->root, "/lib"))
                r = root_resolve(p->root, arena_printf(p->arena, "/usr%s", folder), &choice->folder);
        if (!probe_check_linked(p, r, folder, NEED_ESSENTIAL) || !indexes_are_sound(p, choice->folder))
                return NULL;

        return kmod_context(root_outer_path(p->root, choice->folder), configuration);
}

ModprobeChoice modprobe_choose(const Probe *p, const char *release) {
        ModprobeChoice choice = {};
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = open_context(p, release, NVIDIA_RULES, &choice);

        read_command_line(p, &choice);
        if (!context)
                return choice;

        _cleanup_(kmod_module_unrefp) struct kmod_module *module = lookup(context, "nvidia");
        const char *target = module ? modprobe_rule_target(p->arena, kmod_module_get_install_commands(module)) : NULL;
        _cleanup_(kmod_module_unrefp) struct kmod_module *ruled = target ? lookup(context, target) : NULL;
        _cleanup_(kmod_module_unrefp) struct kmod_module *vgpu = lookup(context, "nvidia_vgpu_vfio"),
                                                         *uvm = lookup(context, "nvidia_uvm");

        choice.path = path_of(p, target ? ruled : module);
        choice.vgpu = path_of(p, vgpu) && !path_of(p, uvm);
        return choice;
}

static const char *load_objection(const Probe *p, struct kmod_ctx *context, const char *name, const char *release) {
        if (!context)
                return arena_printf(p->arena, "the module indexes of kernel %s cannot be read", release);

        _cleanup_(kmod_module_unrefp) struct kmod_module *module = lookup(context, name);
        const char *command = module ? kmod_module_get_install_commands(module) : NULL;
        const char *path = path_of(p, module);

        if (command && matches(path_basename(text_word(p->arena, command, 0)), DISABLERS))
                return arena_printf(p->arena, "a rule in modprobe.d runs %s in its place", command);
        if (command)
                return NULL;
        if (!path)
                return arena_printf(p->arena, "modprobe does not find it for kernel %s", release);
        if (!root_exists(p->root, path))
                return arena_printf(p->arena, "its file %s is gone", path);
        return NULL;
}

void modprobe_check_holders(const Probe *p, const char *release, Usage *usage) {
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = open_context(p, release, ALL_RULES, &(ModprobeChoice){});

        FOREACH(module, usage->modules)
                if (!streq(module->name, "nvidia"))
                        module->load_objection = load_objection(p, context, module->name, release);
}
