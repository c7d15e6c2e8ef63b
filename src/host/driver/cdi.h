#pragma once

#include "host/probe.h"

/* For the same device, a spec in the second folder takes precedence. */
#define CDI_STATIC_SPECS "/etc/cdi"
#define CDI_RUNTIME_SPECS "/var/run/cdi"
#define CDI_SPEC_NAMES "*.yaml *.json"
#define CDI_SPEC_MAX (8 * MEBIBYTE)

/* Finds CDI specs that no longer fit the driver. Needs the libraries and the bridge's version. */
void probe_cdi(const Probe *p);

/* The paths of NVIDIA's specs in that folder. These three skip what cannot be read, which probe_cdi() reports. */
Strings cdi_find_specs(const Root *root, const char *folder);
/* Such as "nvidia.com/gpu". */
const char *cdi_kind(const Root *root, const char *path);
Strings cdi_mounted_paths(const Root *root, const char *path);

/* Regenerates the spec, and leaves the old one in the backup folder. */
int cdi_regenerate(const char *path, const char *backup_folder, Error *error);
/* Keeps the text of the spec at that path, under a name that no other spec or earlier copy has. */
int cdi_back_up(const char *path, const char *text, const char *backup_folder, Error *error);
