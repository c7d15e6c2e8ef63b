#pragma once

/* Which kernel the next boot will start, and with which initramfs. That decides whether a reboot would help. It is
 * read from the boot loader's own files and variables, with one source file for each loader. Both build a menu of
 * entries and choose from it as the loader would. */

#include "host/probe.h"

typedef struct NextBoot {
        const char *release;         /* NULL if that cannot be told */
        const char *initrd;          /* NULL if it is the one in /boot that is named after the release */
        const char *initramfs_fault; /* why the kernel would start without the one that it needs, as a clause */
} NextBoot;

/* What GRUB or systemd-boot will start next. */
NextBoot boot_next(const Probe *p);

/* The rest is for boot.c, grub.c and systemd-boot.c. */

typedef struct Entry Entry;
typedef LIST(Entry *) Entries;

struct Entry {
        const char *title, *id;
        const char *release;   /* NULL for a submenu, or for another system */
        const char *kernel;    /* as the entry names it */
        const char *initrd;    /* likewise */
        const char *partition; /* where systemd-boot's entry was found */
        Entries children;
};

const char *after_first_word(const char *line);
/* From a name such as vmlinuz-6.8.0-9-generic, or NULL. */
const char *release_of_image(const char *path);
/* Of the files that an entry loads beside the kernel, the one with the modules, or NULL. */
const char *initramfs_among(Arena *arena, const char *files);
/* The longest installed release that occurs in an entry's title or id, or NULL. */
const char *release_named_by(const char *chosen, Entries kernels);

/* Why the entry would start its kernel without the initramfs that it needs, as a clause; or NULL. Its paths begin on
 * the partition that is mounted at that folder, or above. */
const char *entry_initramfs_fault(const Probe *p, const Entry *entry, Entries menu, const char *folder);

/* Reads a .conf file of the Boot Loader Specification. */
Entry *bls_entry(const Probe *p, const char *path);
/* The images in /boot, the newest first. */
Entries installed_kernels(const Probe *p);
/* Sorts in place. Each has to have a release. */
Entries newest_first(Entries entries);

bool grub_is_installed(const Probe *p);
/* With no files of GRUB's, this gives the newest kernel. */
NextBoot grub_next(const Probe *p);

bool systemd_boot_is_in_use(const Probe *p, bool has_grub);
/* In the folder where systemd-boot looks for one. The firmware may also start it directly. */
bool systemd_boot_has_unified_image(const Probe *p, const char *release);
NextBoot systemd_boot_next(const Probe *p);
