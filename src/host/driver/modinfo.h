#pragma once

/* The fields of a module's file, read through libkmod. A stub is a tiny ELF file with only those fields, which reads
 * back the same. A report has stubs in place of modules, and so has the cache.
 *
 * Unpacking a module or an initramfs takes seconds, and the daemon probes often. So its workers leave each other a
 * stub of what they found, and lockstepctl reads those too. A file that has changed in any way has another ctime,
 * and so another entry. */

#include <libkmod.h>

#include "base/root.h"
#include "core/diagnose/answer.h"

DEFINE_CLEANUP(struct kmod_ctx *, kmod_unref)
DEFINE_CLEANUP(struct kmod_module *, kmod_module_unref)

#define LAYOUT_SYMBOL "module_layout"

/* The fields of a module's file that we go by. */
typedef struct Modinfo {
        const char *version;
        const char *license, *vermagic;
        const char *layout; /* the checksum of the symbol module_layout, as Module.symvers spells it */
        Strings firmware;
        Strings aliases; /* only those for PCI devices */
        bool is_signed;
        const char *signer; /* NULL if libkmod was built without OpenSSL */
        const char *serial; /* of the signer's certificate, as "0A:1B"; likewise NULL */
} Modinfo;

static inline bool modinfo_is_open(const Modinfo *info) {
        return matches(info->license, "*MIT*");
}

/* A context that logs nothing. It caches the indexes, so it must not outlive an upgrade. */
struct kmod_ctx *kmod_context(const char *folder, const char *const *configuration);

/* "nvidia" for ".../nvidia.ko.xz". */
const char *module_file_stem(Arena *arena, const char *path);

/* The path is on this machine. */
int modinfo_read(Arena *arena, const char *path, Modinfo *ret);
/* Whether the module takes that symbol from another; unknown if it shows none at all. *ret_checksum is what it expects
 * of the symbol, or 0 on a kernel without modversions. The path is on this machine. */
Answer module_imports(const char *path, const char *symbol, uint64_t *ret_checksum);
/* A module file with these fields and nothing else, for a report. */
Bytes modinfo_stub(Arena *arena, const Modinfo *info);

/* Names the entry for the file as it is now; call it before reading the file. NULL if it must not be cached. */
const char *module_cache_entry(const Root *root, const char *path, const char *member);
/* False if there is none. For a file with no module in it, *ret has no version. */
bool module_cache_get(Arena *arena, const char *entry, Modinfo *ret);
void module_cache_put(const Root *root, const char *entry, const Modinfo *info);
