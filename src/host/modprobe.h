#pragma once

#include "host/probe.h"

#define MODULE_SUFFIXES(stem) stem ".ko " stem ".ko.xz " stem ".ko.zst " stem ".ko.gz"

typedef struct ModprobeChoice {
        const char *folder; /* that kernel's modules, resolved */
        const char *path;   /* NULL if there is no such module */
        const char *blacklist;
        bool vgpu;
} ModprobeChoice;

/* What "modprobe nvidia" would load for that kernel. */
ModprobeChoice modprobe_choose(const Probe *p, const char *release);

/* The module that an "install" rule's shell command loads, or NULL. Debian has no nvidia.ko, only such a rule. */
const char *modprobe_rule_target(Arena *arena, const char *command);
