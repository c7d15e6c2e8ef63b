#pragma once

#include "host/driver/boot.h"

bool systemd_boot_is_in_use(const Probe *p, bool has_grub);
/* In the folder where systemd-boot looks for one. The firmware may also start it directly. */
bool systemd_boot_has_unified_image(const Probe *p, const char *release);
NextBoot systemd_boot_next(const Probe *p);
