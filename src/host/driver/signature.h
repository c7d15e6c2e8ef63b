#pragma once

#include "host/driver/modinfo.h"
#include "host/probe.h"

bool signatures_are_enforced(const Probe *p);
/* Fills in whether the running kernel would accept the module's signature, and if not, why. */
void judge_signature(const Probe *p, const Modinfo *info, Module *module);

/* Before an upgrade: why the running kernel would refuse a package's module, or NULL. */
const char *signature_blocker(const Probe *p, const Modinfo *info);
/* The same for the module that DKMS would build and sign. */
const char *signature_blocker_to_dkms(const Probe *p);
