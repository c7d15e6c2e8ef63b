#pragma once

#include "host/probe.h"

typedef struct NextBoot {
        const char *release;         /* NULL if that cannot be told */
        const char *initrd;          /* NULL if it is the one in /boot that is named after the release */
        const char *initramfs_fault; /* why the kernel would start without the one that it needs, as a clause */
} NextBoot;

/* What GRUB or systemd-boot will start next. */
NextBoot boot_next(const Probe *p);
