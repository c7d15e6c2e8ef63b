#include "host/driver/signature.h"

#define LOCKDOWN_PATH "/sys/kernel/security/lockdown"
#define CERTIFICATE_MAX ((size_t) 64 * 1024)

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

/* Its subject is in it as plain text, and is what a signature gives as the signer. */
static bool certificate_is_of(const Probe *p, const char *path, const char *signer) {
        Bytes certificate;

        if (root_read(p->root, path, CERTIFICATE_MAX, &certificate) < 0)
                return false;
        if (!memmem(certificate.data, certificate.size, signer, strlen(signer)))
                return false;

        root_keep_text(p->root, path, signer);
        return true;
}

static const char *find_certificate(const Probe *p, const char *signer) {
        /* Ubuntu's, akmods', DKMS's own, SUSE's and the .run installer's. */
        static const char *const patterns[] = {
                "/var/lib/shim-signed/mok/MOK.der",
                "/etc/pki/akmods/certs/public_key.der",
                "/var/lib/dkms/mok.pub",
                "/var/lib/nvidia-pubkeys/*.der",
                "/usr/share/nvidia/*.der",
        };

        FOREACH_ELEMENT(pattern, patterns) {
                Strings paths = root_glob(p->root, *pattern);

                FOREACH(path, paths)
                        if (certificate_is_of(p, *path, signer))
                                return *path;
        }
        return NULL;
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

        Answer enrolled = key_is_enrolled(p, info->signer);
        module->signature_passes = enrolled;
        if (enrolled == ANSWER_NO)
                module->certificate = find_certificate(p, info->signer);
        module->signature_detail = arena_printf(p->arena, "%s, and its signer \"%s\" %s", enforcement,
                                                or_else(info->signer, "unknown"), describe_enrolment(enrolled));
}
