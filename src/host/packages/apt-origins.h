#pragma once

/* Which versions unattended-upgrades would take, by its settings and apt's pins. */

#include "base/error.h"
#include "base/text.h"

#define APT_GATE_TAG "gpu-lockstep-"

typedef struct AptRules {
        Strings origins;              /* "o=Debian,n=bookworm", with the variables filled in */
        Strings blacklist, whitelist; /* the administrator's */
        Strings allowed_files;        /* package lists, as "apt-cache policy" names them */
} AptRules;

/* From the lines of "apt-config dump". */
Strings apt_config_values(Arena *arena, Strings dump, const char *key);
AptRules apt_rules_parse(Arena *arena, Strings dump, Strings policy, const char *distro_id, const char *codename);
int apt_rules_read(Arena *arena, AptRules *ret, Error *error);

/* Whether the blacklist has the package. A pattern that we cannot read forbids every package. */
bool apt_rules_forbid_name(const AptRules *rules, const char *name);
/* Whether it is not forbidden, and is on the whitelist if there is one. */
bool apt_rules_allow_name(const AptRules *rules, const char *name);
/* From the lines of "apt-cache policy NAME...": the best version above the installed one that may be taken, or NULL.
 * If `only` is set, no other version is considered. */
const char *apt_best_version(Arena *arena, const AptRules *rules, Strings policy, const char *name, const char *only);
