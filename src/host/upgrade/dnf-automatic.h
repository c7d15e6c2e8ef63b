#pragma once

/* dnf-automatic's settings. They have no drop-in folder, so the gate is a marked block at the end of the file that
 * dnf 4 reads alone, and dnf 5 reads last. */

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
/* The file with the gate; "" if there is none. */
const char *dnf_automatic_read(const Root *root);

/* The files that exist, in the order in which they are read. */
Strings dnf_automatic_files(const Root *root);
/* The administrator's keys in that section, each with the value that it has after all of the files. */
Labels dnf_automatic_settings(const Root *root, const char *section);
