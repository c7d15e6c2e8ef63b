#pragma once

/* dnf-automatic's settings. They have no drop-in folder, so the gate is a marked block at the file's end. */

#include "base/root.h"
#include "core/facts/selector.h"

#define DNF_AUTOMATIC_FILE "/etc/dnf/automatic.conf"

/* The text exactly as it was before the block was added. */
const char *dnf_automatic_without_gate(Arena *arena, const char *text);
const char *dnf_automatic_with_gate(Arena *arena, const char *text, Strings globs);
/* The globs in the block. */
Strings dnf_automatic_deferred(Arena *arena, const char *text);
/* The administrator's keys in that section. */
Labels dnf_automatic_section(Arena *arena, const char *text, const char *section);
/* "" if there is none. */
const char *dnf_automatic_read(const Root *root);
