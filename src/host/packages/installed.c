#include "host/packages/installed.h"
#include "base/process.h"

#define DPKG_STATUS "/var/lib/dpkg/status"
#define FABRIC_MANAGER "/usr/bin/nv-fabricmanager"
#define QUERY_TIMEOUT (20 * USEC_PER_SEC)

/* Runs one of this machine's programs, and gives its lines. Nothing is run for a folder. */
static Strings query(const Probe *p, const char *const *argv) {
        Exit exit;

        if (!root_is_live(p->root) || access(argv[0], X_OK) < 0 ||
            process_run(p->arena, &(Command){ .argv = argv, .timeout = QUERY_TIMEOUT, .no_modules = true }, &exit) <
                    0 ||
            exit.status != 0)
                return (Strings){};
        return text_split(p->arena, exit.output, "\n");
}

static bool has_rpm_database(const Probe *p) {
        const Root quiet = root_unrecorded(p->root, p->arena);

        return root_glob(&quiet, "/var/lib/rpm/Packages* rpmdb.sqlite").n > 0 ||
               root_glob(&quiet, "/usr/lib/sysimage/rpm/Packages* rpmdb.sqlite").n > 0;
}

typedef struct Stanza {
        const char *name, *state, *version;
} Stanza;

typedef LIST(Stanza) Stanzas;

/* The driver's packages that dpkg has, in any state but removed. A report gets their lines alone. */
static Stanzas driver_stanzas(const Probe *p) {
        Strings lines = probe_grep(p, DPKG_STATUS, "Package:* Status:* Version:*", NEED_IF_PERMITTED), kept = {};
        Stanzas stanzas = {};
        Stanza stanza = {};

        FOREACH(line, lines) {
                if (startswith(*line, "Package:")) {
                        stanza = (Stanza){ .name = text_word(p->arena, *line, 1) };
                        stanza.name = package_moves_with_driver(stanza.name) ? stanza.name : NULL;
                }
                if (!stanza.name)
                        continue;

                APPEND(p->arena, kept, *line);
                if (startswith(*line, "Status:")) {
                        stanza.state = text_word(p->arena, *line, 3);
                        if (!matches(stanza.state, "config-files not-installed"))
                                APPEND(p->arena, stanzas, stanza);
                } else if (startswith(*line, "Version:") && stanzas.n > 0 &&
                           stanzas.items[stanzas.n - 1].name == stanza.name)
                        stanzas.items[stanzas.n - 1].version = version_find(p->arena, *line);
        }

        root_keep_text(p->root, DPKG_STATUS, strings_join(p->arena, kept, "\n"));
        return stanzas;
}

static void read_dpkg_status(const Probe *p, bool has_fabric_manager) {
        Stanzas stanzas = driver_stanzas(p);

        FOREACH(package, stanzas) {
                if (matches(package->state, "unpacked half-* triggers-*")) {
                        APPEND(p->arena, p->facts->unfinished_packages,
                               arena_printf(p->arena, "%s (%s)", package->name, package->state));
                        p->facts->unfinished_fix = "dpkg --configure -a && apt-get --fix-broken install";
                }
                if (has_fabric_manager && matches(package->name, "nvidia-fabric*manager*") &&
                    !matches(package->name, "*-dev *-dev-*"))
                        p->facts->fabric_manager = or_else(package->version, p->facts->fabric_manager);
        }
}

/* rpm installs the new version before it removes the old, so a run that was cut off leaves both. */
static void read_rpm_duplicates(const Probe *p) {
        static const char note[] = "/var/lib/rpm/driver-packages.txt";
        Strings installed = {}, seen = {};

        if (has_rpm_database(p))
                installed = query(p, ARGV("/usr/bin/rpm", "-qa", "--nodigest", "--nosignature", "--qf",
                                          "%{NAME}.%{ARCH}\\n", "*nvidia*"));
        if (!root_is_live(p->root))
                installed = probe_grep(p, note, "*", NEED_OPTIONAL);
        if (installed.n > 0)
                root_note(p->root, note, strings_join(p->arena, installed, "\n"));

        FOREACH(package, installed) {
                const char *name = arena_strndup(p->arena, *package, strcspn(*package, "."));

                /* Module packages stand side by side, one for each kernel. */
                if (strings_contain(seen, *package) && package_moves_with_driver(name) &&
                    !matches(name, "*kmp* kmod-*")) {
                        strings_add(p->arena, &p->facts->unfinished_packages,
                                    arena_printf(p->arena, "%s (installed twice)", *package));
                        p->facts->unfinished_fix = "dnf remove --duplicates";
                }
                APPEND(p->arena, seen, *package);
        }
}

static void ask_fabric_manager(const Probe *p) {
        static const char note[] = FABRIC_MANAGER ".version";
        const char *answer = strings_join(p->arena, query(p, ARGV(FABRIC_MANAGER, "-v")), " ");

        if (!root_is_live(p->root))
                answer = probe_line(p, note, NEED_OPTIONAL);

        const char *version = version_find(p->arena, answer);
        if (version) {
                p->facts->fabric_manager = version;
                root_note(p->root, note, version);
        } else if (!p->facts->fabric_manager)
                probe_unreadable(p, FABRIC_MANAGER, "Neither it nor a package gives its version",
                                 root_is_live(p->root) && p->facts->has_switch);
}

void probe_packages(const Probe *p) {
        bool has_fabric_manager = root_exists(p->root, FABRIC_MANAGER);

        read_dpkg_status(p, has_fabric_manager);
        read_rpm_duplicates(p);

        /* From Blackwell on, the switches are not on the PCI bus, and this manages them. */
        p->facts->has_switch |=
                root_exists(p->root, "/opt/nvidia/nvlsm/sbin/nvlsm") && root_exists(p->root, "/dev/infiniband/umad0");
        if (has_fabric_manager)
                ask_fabric_manager(p);
}

const char *package_of_file(const Probe *p, const char *path) {
        /* dpkg lists a file by the path it was shipped with, which may lack the /usr. */
        const char *short_path = or_else(startswith(path, "/usr"), path);
        const char *globs = arena_printf(p->arena, "%s /usr%s", short_path, short_path);
        const Root quiet = root_unrecorded(p->root, p->arena);
        Strings lists = root_glob(&quiet, "/var/lib/dpkg/info/*nvidia*.list");

        FOREACH(list, lists) {
                const char *name = path_basename(*list);
                Strings lines = {};

                if (root_grep(&quiet, *list, globs, &lines) >= 0 && lines.n > 0) {
                        root_note(p->root, *list, path);
                        return arena_strndup(p->arena, name, MIN(strcspn(name, ":"), strlen(name) - strlen(".list")));
                }
        }

        Strings names = has_rpm_database(p) ? query(p, ARGV("/usr/bin/rpm", "-qf", "--qf", "%{NAME}\\n", "--", path)) :
                                              (Strings){};
        if (names.n == 0)
                return NULL;

        root_note(p->root, arena_printf(p->arena, "/var/lib/dpkg/info/%s.list", names.items[0]), path);
        return names.items[0];
}

/* For a module that no package lists, since an install script built or linked it. */
static const char *package_by_version(const Probe *p, const char *path, const char *version) {
        const char *globs =
                matches(path, "*/dkms/*") ? "*nvidia*dkms*" : "linux-modules-nvidia-* linux-objects-nvidia-*";
        Stanzas stanzas = driver_stanzas(p);

        FOREACH(package, stanzas)
                if (matches(package->name, globs) && streq(package->version, version))
                        return package->name;
        return NULL;
}

const char *package_of_module(const Probe *p, const char *path, const char *version) {
        const char *package = package_of_file(p, path);
        if (!package)
                package = package_by_version(p, path, version);
        if (package)
                return arena_printf(p->arena, "the package %s", package);

        /* What DKMS builds belongs to no package, but its source does. */
        Strings trees = root_glob(p->root, arena_printf(p->arena, "/var/lib/dkms/nvidia*/%s", version));
        if (trees.n == 0 || !matches(path, "*/updates/* */extra/*"))
                return NULL;

        const char *name = text_split(p->arena, trees.items[0], "/").items[3];
        package = package_of_file(p, arena_printf(p->arena, "/usr/src/%s-%s/dkms.conf", name, version));
        return package ? arena_printf(p->arena, "the package %s (DKMS %s/%s)", package, name, version) :
                         arena_printf(p->arena, "the DKMS module %s/%s", name, version);
}
