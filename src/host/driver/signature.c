#include "host/driver/signature.h"
#include "host/driver/keys.h"

#define LOCKDOWN_PATH "/sys/kernel/security/lockdown"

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

static void judge_signer(const Probe *p, const Modinfo *info, const char *enforcement, Module *module) {
        const char *certificate = certificate_of_signature(p, info);
        Answer enrolled = key_is_enrolled(p, info->signer);
        const char *finding = describe_enrolment(enrolled);

        /* DKMS gives all its keys one name, and the firmware remembers an old one when the system is reinstalled. */
        if (enrolled == ANSWER_YES && certificate && certificate_is_enrolled(p, certificate) == ANSWER_NO) {
                enrolled = ANSWER_NO;
                finding = "is not the key of that name that the kernel has";
        }

        module->signature_passes = enrolled;
        module->signature_detail = arena_printf(p->arena, "%s, and its signer \"%s\" %s", enforcement,
                                                or_else(info->signer, "unknown"), finding);
        if (enrolled == ANSWER_NO)
                module->certificate = certificate;
}

void judge_signature(const Probe *p, const Modinfo *info, Module *module) {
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

        judge_signer(p, info, enforcement, module);
}

const char *signature_blocker(const Probe *p, const char *path) {
        Module module = {};
        Modinfo info;

        if (modinfo_read(p->arena, path, &info) < 0)
                return NULL;

        judge_signature(p, &info, &module);
        if (module.signature_passes != ANSWER_NO)
                return NULL;

        return arena_printf(p->arena,
                            "The kernel would refuse module %s: %s. Install a package whose key is enrolled, or enrol "
                            "that key with mokutil and reboot.",
                            info.version, module.signature_detail);
}

/* The last value in DKMS's settings, which are a shell script; or NULL. */
static const char *dkms_setting(const Probe *p, const char *key) {
        Strings files = root_glob(p->root, "/etc/dkms/framework.conf");
        const char *prefix = arena_printf(p->arena, "%s=", key);
        const char *value = NULL;

        strings_extend(p->arena, &files, root_glob(p->root, "/etc/dkms/framework.conf.d/*.conf"));
        FOREACH(path, files) {
                Strings lines = probe_grep(p, *path, "mok_certificate=* sign_tool=*", NEED_OPTIONAL);
                Strings kept = {};

                FOREACH(line, lines) {
                        /* A report gets only the first word: a tool's arguments can hold secrets. */
                        const char *equals = strchr(*line, '=');
                        Strings words = text_split(p->arena, equals + 1, "\"' \t");
                        const char *word = words.n > 0 ? words.items[0] : NULL;

                        APPEND(p->arena, kept,
                               arena_printf(p->arena, "%.*s=%s", (int) (equals - *line), *line, or_else(word, "")));
                        if (startswith(*line, prefix))
                                value = word;
                }
                root_keep_text(p->root, *path, strings_join(p->arena, kept, "\n"));
        }
        return value;
}

static const char *dkms_certificate(const Probe *p) {
        const char *configured = dkms_setting(p, "mok_certificate");
        if (configured)
                return configured;

        /* Ubuntu's. */
        if (root_exists(p->root, "/var/lib/shim-signed/mok/MOK.der"))
                return "/var/lib/shim-signed/mok/MOK.der";
        return "/var/lib/dkms/mok.pub";
}

const char *signature_blocker_to_dkms(const Probe *p) {
        bool known;
        const char *enforcement = signature_enforcement(p, &known);
        const char *certificate = dkms_certificate(p);

        /* What a script or a variable leads to cannot be told. */
        if (!enforcement || dkms_setting(p, "sign_tool") || strchr(certificate, '$'))
                return NULL;

        if (certificate_is_enrolled(p, certificate) == ANSWER_NO)
                return arena_printf(p->arena,
                                    "The kernel would refuse the module that DKMS builds: %s, and DKMS's key is not "
                                    "enrolled. Enrol it and reboot: mokutil --import %s",
                                    enforcement, certificate);

        /* Where DKMS builds the driver already, something else must be signing it. */
        bool builds_driver = root_glob(p->root, "/var/lib/dkms/nvidia*").n > 0;
        if (root_exists(p->root, certificate) || builds_driver)
                return NULL;

        return arena_printf(p->arena,
                            "The upgrade would have DKMS build the module, and the kernel would refuse that: %s, and "
                            "DKMS has no key yet. Wait for a precompiled module, or give DKMS an enrolled key.",
                            enforcement);
}
