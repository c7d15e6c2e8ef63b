#include <arpa/inet.h>

#include "host/driver/modinfo.h"
#include "host/driver/modprobe.h"

#define INDEX_MAX (64 * MEBIBYTE)
#define CONFIGURATION_MAX (64 * MEBIBYTE)
#define INDEX_MAGIC 0xb007f457
/* The other bits of a node's offset are flags. */
#define INDEX_OFFSET_MASK 0x0fffffff
#define INDEX_FILES "modules.*.bin modules.softdep modules.weakdep modules.builtin.modinfo"
#define NVIDIA_RULES "alias*nvidia* blacklist*nvidia* install*nvidia*"
#define ALL_RULES "alias?* install?*"
/* What an "install" rule runs in order to keep a module out. */
#define DISABLERS "false true off null exit"

DEFINE_CLEANUP(struct kmod_list *, kmod_module_unref_list)

/* The start of a modules.*.bin file, in network byte order. */
typedef struct IndexHeader {
        uint32_t magic, version, root_node;
} IndexHeader;

static bool is_main_module(const char *name) {
        return matches(name, "nvidia*") && !matches(name, "*[-_]uvm *[-_]drm *[-_]modeset *[-_]peermem");
}

const char *modprobe_rule_target(Arena *arena, const char *command) {
        Strings commands = text_split(arena, command, ";&|(){}");

        FOREACH(one, commands) {
                Strings words = text_split(arena, *one, WHITESPACE);
                bool after_modprobe = false;

                FOREACH(word, words) {
                        if (after_modprobe && is_main_module(*word))
                                return *word;
                        if (streq(path_basename(*word), "modprobe"))
                                after_modprobe = true;
                }
        }
        return NULL;
}

static bool is_disabler(const char *program) {
        return matches(path_basename(program), DISABLERS);
}

/* Only the words that we act on, for messages and reports. A command or a comment can hold secrets. */
static const char *rule_abridge(Arena *arena, const char *rule) {
        const char *verb = text_word(arena, rule, 0);
        const char *head = arena_printf(arena, "%s %s", verb, text_word(arena, rule, 1));
        const char *third = text_word(arena, rule, 2);

        if (streq(verb, "alias"))
                return arena_printf(arena, "%s %s", head, third);
        if (!streq(verb, "install"))
                return head;

        const char *program = is_disabler(third) ? third : "...";
        const char *target = modprobe_rule_target(arena, rule);
        if (target)
                return arena_printf(arena, "%s %s ; modprobe %s", head, program, target);
        return arena_printf(arena, "%s %s", head, program);
}

static void note_rule(Arena *arena, const char *rule, const char *path, ModprobeChoice *choice) {
        const char *verb = text_word(arena, rule, 0);
        const char *module = text_word(arena, rule, 1);
        const char *where = arena_printf(arena, "\"%s\" in %s", rule, path);
        bool refuses = !streq(verb, "blacklist") && is_disabler(text_word(arena, rule, 2));

        if (refuses && matches(module, "nvidia[-_]uvm"))
                choice->uvm_refusal = where;
        if (!streq(module, "nvidia"))
                return;

        if (refuses)
                choice->refusal = where;
        if (refuses || streq(verb, "blacklist"))
                choice->blacklist = where;
}

/* Notes a rule that blocks nvidia. Returns the file's resolved path on this machine, or NULL if it has no rule that
 * matches the globs. */
static const char *read_configuration_file(const Probe *p, const char *path, const char *rule_globs,
                                           ModprobeChoice *choice) {
        const char *resolved = NULL;

        int r = root_resolve(p->root, path, &resolved);
        if (!probe_check(p, r, path, NEED_IF_PERMITTED))
                return NULL;

        /* A link to /dev/null only masks a file of the same name. */
        if (streq(resolved, "/dev/null"))
                return NULL;

        Bytes text = {};
        r = root_read(p->root, resolved, CONFIGURATION_MAX, &text);
        if (!probe_check(p, r, path, NEED_IF_PERMITTED))
                return NULL;

        /* A backslash continues a rule on the next line. */
        Strings lines = text_split(p->arena, text_replace(p->arena, text.data, "\\\n", ""), "\r\n");
        Strings rules = {};
        FOREACH(line, lines)
                if (matches(text_trim(p->arena, *line), rule_globs))
                        APPEND(p->arena, rules, rule_abridge(p->arena, *line));
        if (rules.n == 0)
                return NULL;

        FOREACH(rule, rules)
                note_rule(p->arena, *rule, path, choice);

        root_keep_text(p->root, resolved, arena_printf(p->arena, "%s\n", strings_join(p->arena, rules, "\n")));
        return root_outer_path(p->root, resolved);
}

/* libkmod is given resolved files. It would follow absolute links, such as Debian's alternatives, out of the root. */
static const char *const *configuration_files(const Probe *p, const char *rule_globs, ModprobeChoice *choice) {
        static const char *const parents[] = { "/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib" };
        Strings seen = {};
        Strings files = {};

        FOREACH_ELEMENT(parent, parents) {
                const char *folder = arena_printf(p->arena, "%s/modprobe.d", *parent);
                Strings names = probe_list(p, folder, "*.conf", NEED_IF_PERMITTED);

                FOREACH(name, names) {
                        /* The first file of a name hides the others. */
                        if (strings_contain(seen, *name))
                                continue;
                        APPEND(p->arena, seen, *name);

                        const char *path = arena_printf(p->arena, "%s/%s", folder, *name);
                        const char *file = read_configuration_file(p, path, rule_globs, choice);
                        if (file)
                                APPEND(p->arena, files, file);
                }
        }

        return strings_argv(p->arena, files);
}

static bool parameter_blocks_nvidia(Arena *arena, const char *parameter) {
        if (!matches(parameter, "modprobe.blacklist=* module_blacklist=*"))
                return false;
        return strings_contain(text_split(arena, parameter, "=,"), "nvidia");
}

static void read_command_line(const Probe *p, ModprobeChoice *choice) {
        const char *line = probe_line(p, "/proc/cmdline", NEED_OPTIONAL);
        Strings words = text_split(p->arena, line, WHITESPACE);
        Strings kept = {};

        FOREACH(word, words) {
                if (!parameter_blocks_nvidia(p->arena, *word))
                        continue;

                choice->blacklist = arena_printf(p->arena, "%s on the kernel's command line", *word);
                /* That one is the kernel's own, and the other modprobe's. */
                if (startswith(*word, "module_blacklist="))
                        choice->refusal = choice->blacklist;
                APPEND(p->arena, kept, *word);
        }

        /* A report does not get the other parameters, which can hold secrets. */
        root_keep_text(p->root, "/proc/cmdline", strings_join(p->arena, kept, " "));
}

static bool binary_index_is_whole(int fd, const char *name) {
        IndexHeader header;
        struct stat st;
        char last;

        if (fstat(fd, &st) < 0)
                return false;

        /* Any other index may be empty. */
        if (st.st_size == 0 && !streq(name, "modules.dep.bin"))
                return true;

        if (read(fd, &header, sizeof header) != sizeof header)
                return false;
        if (ntohl(header.magic) != INDEX_MAGIC)
                return false;

        off_t root = ntohl(header.root_node) & INDEX_OFFSET_MASK;

        /* An older depmod writes the root node last, so its offset shows whether the file is whole. */
        if (root != sizeof header)
                return root <= st.st_size;

        /* An index with no entries is only its header. */
        if (st.st_size == sizeof header)
                return true;

        /* A newer depmod writes the root node first, and the file then ends with a string. */
        return pread(fd, &last, 1, st.st_size - 1) == 1 && last == '\0';
}

static int check_index(const Root *root, const char *path) {
        const char *target;

        _cleanup_(closep) int fd = root_open(root, path);

        if (!root_is_live(root)) {
                if (root_readlink(root, path, &target) >= 0)
                        return -EXDEV;
        }
        if (fd < 0)
                return fd;

        if (!endswith(path, ".bin"))
                return 0;
        if (!binary_index_is_whole(fd, path_basename(path)))
                return -EBADMSG;
        return 0;
}

static void keep_index(const Root *root, const char *path) {
        Bytes index;

        if (!root->sightings || !endswith(path, ".bin"))
                return;

        if (root_read(root, path, INDEX_MAX, &index) >= 0)
                root_keep(root, path, index);
}

/* Returns whether libkmod can be given the indexes. It opens them itself, and would hang on a FIFO, leave the root by a
 * link, and take damage for "no such module". */
static bool probe_indexes(const Probe *p, const char *folder) {
        Strings names = probe_list(p, folder, INDEX_FILES, NEED_ESSENTIAL);

        FOREACH(name, names) {
                const char *path = arena_printf(p->arena, "%s/%s", folder, *name);

                int r = check_index(p->root, path);
                if (r < 0) {
                        probe_unreadable(p, path, describe_errno(r), true);
                        return false;
                }

                keep_index(p->root, path);
        }
        return true;
}

static struct kmod_module *lookup(struct kmod_ctx *context, const char *name) {
        _cleanup_(kmod_module_unref_listp) struct kmod_list *list = NULL;

        int r = kmod_module_new_from_lookup(context, name, &list);
        if (r < 0 || !list)
                return NULL;

        return kmod_module_get_module(list);
}

/* The module's file as the host sees it, or NULL. */
static const char *lookup_path(const Probe *p, struct kmod_ctx *context, const char *name) {
        _cleanup_(kmod_module_unrefp) struct kmod_module *module = lookup(context, name);
        if (!module)
                return NULL;

        const char *path = kmod_module_get_path(module);
        if (!root_is_live(p->root))
                path = or_else(startswith(path, p->root->folder), path);
        return arena_strdup(p->arena, path);
}

/* The shell command of the module's "install" rule, or NULL. */
static const char *lookup_install_command(const Probe *p, struct kmod_ctx *context, const char *name) {
        _cleanup_(kmod_module_unrefp) struct kmod_module *module = lookup(context, name);
        if (!module)
                return NULL;

        return arena_strdup(p->arena, kmod_module_get_install_commands(module));
}

/* NULL if that kernel has no modules, or their indexes cannot be read. */
static struct kmod_ctx *open_context(const Probe *p, const char *release, const char *rule_globs,
                                     ModprobeChoice *choice) {
        const char *folder = arena_printf(p->arena, "/lib/modules/%s", release);
        const char *const *configuration = configuration_files(p, rule_globs, choice);

        int r = root_resolve(p->root, folder, &choice->folder);
        if (errno_is_absent(r) && !root_exists(p->root, "/lib"))
                r = root_resolve(p->root, arena_printf(p->arena, "/usr%s", folder), &choice->folder);
        if (!probe_check_linked(p, r, folder, NEED_ESSENTIAL))
                return NULL;
        if (!probe_indexes(p, choice->folder))
                return NULL;

        return kmod_context(root_outer_path(p->root, choice->folder), configuration);
}

static bool is_overridden(const Probe *p, struct kmod_ctx *context, const char *name) {
        const char *command = lookup_install_command(p, context, name);

        return command && !is_disabler(text_word(p->arena, command, 0));
}

/* Debian gives their files the stem of the main module's, such as nvidia-current. */
static void find_siblings(const Probe *p, struct kmod_ctx *context, const char *stem, ModprobeChoice *choice) {
        static const char *const suffixes[] = { "uvm", "modeset", "drm", "peermem" };

        FOREACH_ELEMENT(suffix, suffixes) {
                Sibling sibling = {
                        .name = arena_printf(p->arena, "nvidia-%s", *suffix),
                        .path = lookup_path(p, context, arena_printf(p->arena, "%s-%s", stem, *suffix)),
                        .loaded = root_exists(p->root, arena_printf(p->arena, "/sys/module/nvidia_%s", *suffix)),
                };

                APPEND(p->arena, choice->siblings, sibling);
        }
}

ModprobeChoice modprobe_choose(const Probe *p, const char *release) {
        ModprobeChoice choice = {};
        _cleanup_(kmod_unrefp) struct kmod_ctx *context = open_context(p, release, NVIDIA_RULES, &choice);

        /* Of several "install" rules for one module, only the first counts. */
        if (context && is_overridden(p, context, "nvidia"))
                choice.refusal = NULL;
        if (context && is_overridden(p, context, "nvidia_uvm"))
                choice.uvm_refusal = NULL;

        read_command_line(p, &choice);
        if (!context)
                return choice;

        const char *command = lookup_install_command(p, context, "nvidia");
        const char *target = modprobe_rule_target(p->arena, command);
        choice.path = lookup_path(p, context, or_else(target, "nvidia"));

        if (choice.path)
                find_siblings(p, context, module_file_stem(p->arena, choice.path), &choice);

        /* The driver for a vGPU host has no nvidia-uvm. */
        bool has_vgpu = lookup_path(p, context, "nvidia_vgpu_vfio");
        bool has_uvm = lookup_path(p, context, "nvidia_uvm");
        choice.vgpu = has_vgpu && !has_uvm;
        return choice;
}

static const char *load_blocker(const Probe *p, struct kmod_ctx *context, const char *name, const char *release) {
        if (!context)
                return arena_printf(p->arena, "the module indexes of kernel %s cannot be read", release);

        const char *command = lookup_install_command(p, context, name);
        if (command) {
                const char *program = text_word(p->arena, command, 0);

                if (is_disabler(program))
                        return arena_printf(p->arena, "a rule in modprobe.d runs %s in its place", program);
                return NULL;
        }

        const char *path = lookup_path(p, context, name);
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
                        module->load_blocker = load_blocker(p, context, module->name, release);
}
