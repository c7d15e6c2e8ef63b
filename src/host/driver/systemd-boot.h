#pragma once

#include "host/driver/boot.h"

bool systemd_boot_is_in_use(const Probe *p, bool has_grub);
NextBoot systemd_boot_next(const Probe *p);
