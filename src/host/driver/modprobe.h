#pragma once

#include "core/facts/usage.h"
#include "host/probe.h"

#define MODULE_SUFFIXES(stem) stem ".ko " stem ".ko.xz " stem ".ko.zst " stem ".ko.gz"

typedef struct ModprobeChoice {
        const char *folder;                            /* that kernel's modules, resolved */
        const char *path;                              /* NULL if there is no such module */
        const char *blacklist, *refusal, *uvm_refusal; /* as in DriverFacts */
        LIST(Sibling) siblings;                        /* with no version yet, and with no path if there is none */
        bool vgpu;
} ModprobeChoice;

/* What "modprobe nvidia" would load for that kernel. */
ModprobeChoice modprobe_choose(const Probe *p, const char *release);
/* Notes which of the loaded modules on top of nvidia could not be loaded again, such as one that insmod loaded. */
void modprobe_check_holders(const Probe *p, const char *release, Usage *usage);

/* The module that an "install" rule's shell command loads, or NULL. Debian has no nvidia.ko, only such a rule. */
const char *modprobe_rule_target(Arena *arena, const char *command);
