#pragma once

#include "host/driver/modinfo.h"
#include "host/probe.h"

/* Fills in whether the running kernel would accept the module's signature, and if not, why. */
void judge_signature(const Probe *p, const Modinfo *info, Module *module);
