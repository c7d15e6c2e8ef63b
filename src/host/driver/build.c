#include <fcntl.h>

#include "base/paths.h"
#include "base/process.h"
#include "host/driver/build.h"

#define BUILD_TIMEOUT (2 * USEC_PER_HOUR)
#define QUERY_TIMEOUT USEC_PER_MINUTE
#define LOG_HEADING "DKMS*make.log?for?*"

/* The compiler's own come first: make's only say that it failed. DKMS's "Binary ... not found" is no error. */
#define COMPILER_ERRORS "*error:* ERROR:*"
#define OTHER_ERRORS \
        "*Error* *:?not?found *:?command?not?found make*:?[*][*][*]* make*:?No?such?file* *BUILD_EXCLUSIVE*"

static const char *own_log(Arena *arena, const char *release, const char *version) {
        return arena_printf(arena, "%s/builds/%s-%s.log", state_directory(), release, version);
}

static bool has_dkms(const Probe *p) {
        return root_exists(p->root, "/usr/sbin/dkms") || root_exists(p->root, "/var/lib/dkms");
}

const char *build_dkms_source(const Root *root, const char *version) {
        Strings trees = root_glob(root, arena_printf(root->arena, "/usr/src/nvidia*-%s/dkms.conf", version));
        if (trees.n == 0)
                return NULL;

        const char *name = startswith(trees.items[0], "/usr/src/");
        const char *end = strstr(name, arena_printf(root->arena, "-%s/", version));

        return arena_strndup(root->arena, name, (size_t) (end - name));
}

static void find_source(const Probe *p, const char *version, Build *build) {
        const char *source = build_dkms_source(p->root, version);
        Strings packages =
                root_glob(p->root, arena_printf(p->arena, "/usr/src/akmods/nvidia*-kmod-%s-*.src.rpm", version));

        if (source && has_dkms(p)) {
                build->builder = BUILDER_DKMS;
                build->name = source;
        } else if (packages.n > 0) {
                const char *name = path_basename(packages.items[0]);

                build->builder = BUILDER_AKMODS;
                build->name = arena_strndup(p->arena, name, (size_t) (strstr(name, "-kmod-") - name));
        }
}

static bool has_headers(const Probe *p, const char *release) {
        return root_exists(p->root, arena_printf(p->arena, "/lib/modules/%s/build", release)) ||
               root_exists(p->root, arena_printf(p->arena, "/usr/src/kernels/%s", release));
}

static const char *headers_package(const Probe *p, const char *release) {
        if (endswith(release, "-pve"))
                return arena_printf(p->arena, "proxmox-headers-%s", release);
        if (endswith(release, "-default"))
                return "kernel-default-devel";
        if (matches(release, "*.el[0-9]* *.fc[0-9]* *.amzn*"))
                return arena_printf(p->arena, "kernel-devel-%s", release);
        return arena_printf(p->arena, "linux-headers-%s", release);
}

const char *build_first_error(Arena *arena, Strings lines) {
        static const char *const kinds[] = { COMPILER_ERRORS, OTHER_ERRORS };

        FOREACH_ELEMENT(kind, kinds)
                FOREACH(line, lines)
                        if (matches(*line, *kind))
                                return text_excerpt(arena, *line);
        return NULL;
}

/* Returns false if it is the log of another kernel's build. */
static bool read_log(const Probe *p, const char *path, const char *release, Build *build) {
        Strings lines = probe_grep(p, path, LOG_HEADING " " COMPILER_ERRORS " " OTHER_ERRORS, NEED_OPTIONAL);
        const char *error = build_first_error(p->arena, lines);
        Strings kept = {};

        /* A report gets the heading and the first error. Other lines may quote commands, such as the one that signs. */
        FOREACH(line, lines)
                if (matches(*line, LOG_HEADING) || streq(text_excerpt(p->arena, *line), error))
                        APPEND(p->arena, kept, *line);
        root_keep_text(p->root, path, strings_join(p->arena, kept, "\n"));

        FOREACH(line, kept)
                if (matches(*line, LOG_HEADING) && !strings_contain(text_split(p->arena, *line, WHITESPACE), release))
                        return false;

        build->log = path;
        build->error = error;
        return true;
}

static void find_log(const Probe *p, const char *release, const char *version, Build *build) {
        const char *patterns[] = {
                arena_printf(p->arena, "/var/lib/dkms/nvidia*/%s/build/make.log", version),
                arena_printf(p->arena, "/var/cache/akmods/nvidia*/%s*%s.failed.log", version, release),
                own_log(p->arena, release, version),
        };

        FOREACH_ELEMENT(pattern, patterns) {
                Strings logs = root_glob(p->root, *pattern);

                if (logs.n > 0 && read_log(p, logs.items[0], release, build))
                        return;
        }
}

const char *build_search_path(Arena *arena, const char *manager) {
        const char *const *apt = ARGV("apt-config", "dump", "--format", "%v%n", "DPkg::Path");
        const char *const *rpm = ARGV("rpm", "--eval", "%{?_install_script_path}");
        const Command command = { .argv = streq(manager, "apt") ? apt : rpm,
                                  .timeout = QUERY_TIMEOUT,
                                  .errors = ERRORS_DISCARD };
        Exit exit;

        if (program_ask(arena, command, &exit, &(Error){}) < 0)
                return SYSTEM_PATH;

        /* If it is empty, apt passes on the PATH that we gave it. */
        return or_else(text_trim(arena, exit.output), SYSTEM_PATH);
}

Build build_probe(const Probe *p, const char *release, const char *version) {
        Build build = {};

        find_source(p, version, &build);
        if (build.builder != BUILDER_NONE && !has_headers(p, release))
                build.missing_headers = headers_package(p, release);

        find_log(p, release, version, &build);
        return build;
}

int build_run_with_path(const Module *module, const char *version, const char *search_path, Error *error) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *log = own_log(arena, module->release, version);
        const char *name = module->build.name;

        /* Without --force, DKMS would not replace a module of a higher version. */
        const char *const *dkms = ARGV("dkms", "install", "--force", "-m", name, "-v", version, "-k", module->release);
        const char *const *akmods = ARGV("akmods", "--force", "--akmod", name, "--kernels", module->release);
        const Command command = { .argv = module->build.builder == BUILDER_DKMS ? dkms : akmods,
                                  .environment = ARGV(arena_printf(arena, "PATH=%s", search_path), "LC_ALL=C"),
                                  .timeout = BUILD_TIMEOUT };
        Exit exit = { .output = "" };

        int r = mkdir_parents(log);
        if (r < 0)
                return fail(error, r, "cannot make the folder of %s: %s", log, strerror(-r));

        r = file_replace(log, "Error: the build was cut off\n", 0644);
        if (r < 0)
                return fail(error, r, "cannot write %s: %s", log, strerror(-r));

        r = program_ask(arena, command, &exit, error);
        if (r < 0)
                file_replace(log, arena_printf(arena, "%s\nError: %s\n", exit.output, error->message), 0644);
        else
                file_replace(log, exit.output, 0644);
        return r;
}

int build_run(const Module *module, const char *version, Error *error) {
        return build_run_with_path(module, version, SYSTEM_PATH, error);
}

void build_forget(const char *release, const char *version) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        unlink(own_log(arena, release, version));
}
