/* Whether the running kernel would accept a module's signature. It insists on one under module.sig_enforce or
 * lockdown. We do not verify the signature: we look for its signer among the keys in /proc/keys. Only root sees
 * those, so anybody else gets an unknown answer. */

#include <stdio.h>

#include "base/log.h"
#include "host/driver/modinfo.h"
#include "host/driver/signature.h"
#include "host/probe.h"

#define CERTIFICATE_MAX ((size_t) 64 * 1024)

#define LOCKDOWN_PATH "/sys/kernel/security/lockdown"

/* Each line ends like "asymmetri NAME: ID: X509.rsa 1a2b3c4d []". */
static Strings kernel_keys(const Probe *p) {
        Strings keys = probe_grep(p, "/proc/keys", "*?asymmetri*", NEED_OPTIONAL);

        /* Only root sees the kernel's own keys. Anybody else gets no error, just a file without them. */
        if (keys.n == 0)
                probe_denied(p, "/proc/keys", /* essential= */ false);
        return keys;
}

/* The certificate's key identifier, or its serial number if it has none. NULL for another kind of key. */
static const char *key_id(Arena *arena, const char *line) {
        const char *end = strstr(line, ": X509.");
        if (!end)
                return NULL;

        const char *description = arena_strndup(arena, line, (size_t) (end - line));
        return startswith(strrchr(description, ' '), " ");
}

/* Whether the bytes hold those that are spelt in hexadecimal digits, with or without colons. */
static bool holds_hex(Arena *arena, Bytes bytes, const char *hex) {
        char *text = arena_alloc(arena, 2 * bytes.size + 1);

        for (size_t i = 0; i < bytes.size; i++)
                snprintf(text + 2 * i, sizeof "ff", "%02x", (unsigned char) bytes.data[i]);
        return strcasestr(text, text_replace(arena, hex, ":", ""));
}

static Answer key_is_enrolled(const Probe *p, const char *name) {
        Strings keys = kernel_keys(p);

        if (keys.n == 0 || !name)
                return ANSWER_UNKNOWN;

        const char *description = arena_printf(p->arena, " %s: ", name);
        FOREACH(key, keys)
                if (strstr(*key, description))
                        return ANSWER_YES;
        return ANSWER_NO;
}

static Answer certificate_is_enrolled(const Probe *p, const char *path) {
        Strings keys = kernel_keys(p);
        Bytes certificate;

        if (keys.n == 0)
                return ANSWER_UNKNOWN;
        if (root_read(p->root, path, CERTIFICATE_MAX, &certificate) < 0)
                return ANSWER_UNKNOWN;

        /* The kernel and mokutil take only DER, which starts with this byte. */
        if (certificate.size == 0 || certificate.data[0] != 0x30)
                return ANSWER_UNKNOWN;

        FOREACH(key, keys) {
                const char *id = key_id(p->arena, *key);

                if (!isempty(id) && holds_hex(p->arena, certificate, id))
                        return ANSWER_YES;
        }
        return ANSWER_NO;
}

/* A signature gives the issuer's name and the serial number. DER has both as they are. */
static bool certificate_is_of(const Probe *p, const char *path, const Modinfo *info) {
        Bytes certificate;

        if (root_read(p->root, path, CERTIFICATE_MAX, &certificate) < 0)
                return false;
        if (!memmem(certificate.data, certificate.size, info->signer, strlen(info->signer)))
                return false;
        if (info->serial && !holds_hex(p->arena, certificate, info->serial))
                return false;

        root_keep(p->root, path, certificate);
        return true;
}

/* The certificate of the key that made this signature, or NULL if it is in none of the usual places. */
static const char *certificate_of_signature(const Probe *p, const Modinfo *info) {
        /* Ubuntu's, akmods', DKMS's own, SUSE's and the .run installer's. */
        static const char *const patterns[] = {
                "/var/lib/shim-signed/mok/MOK.der",
                "/etc/pki/akmods/certs/public_key.der",
                "/var/lib/dkms/mok.pub",
                "/var/lib/nvidia-pubkeys/*.der",
                "/usr/share/nvidia/*.der",
        };

        if (!info->signer)
                return NULL;

        FOREACH_ELEMENT(pattern, patterns) {
                Strings paths = root_glob(p->root, *pattern);

                FOREACH(path, paths)
                        if (certificate_is_of(p, *path, info))
                                return *path;
        }
        return NULL;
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

bool signatures_are_enforced(const Probe *p) {
        bool known;

        return signature_enforcement(p, &known);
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

const char *signature_blocker(const Probe *p, const Modinfo *info) {
        Module module = {};

        judge_signature(p, info, &module);
        if (module.signature_passes == ANSWER_UNKNOWN)
                log_warning("Going on without checking the new module's key: %s.", module.signature_detail);
        if (module.signature_passes != ANSWER_NO)
                return NULL;

        return arena_printf(p->arena,
                            "The kernel would refuse module %s: %s. Install a package whose key is enrolled, or enrol "
                            "that key with mokutil and reboot.",
                            info->version, module.signature_detail);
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

        if (!enforcement)
                return NULL;

        if (dkms_setting(p, "sign_tool") || strchr(certificate, '$')) {
                log_warning("Going on without checking the new module's key: a script or a variable in DKMS's settings "
                            "chooses it.");
                return NULL;
        }

        if (certificate_is_enrolled(p, certificate) == ANSWER_NO)
                return arena_printf(p->arena,
                                    "The kernel would refuse the module that DKMS builds: %s, and DKMS's key is not "
                                    "enrolled. Enrol it and reboot: `mokutil --import %s`.",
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
