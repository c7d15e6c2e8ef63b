#pragma once

#include "host/probe.h"

/* Finds CDI specs that no longer fit the driver. Needs the libraries. */
void probe_cdi(const Probe *p);

/* Regenerates the spec, and leaves the old one in the backup folder. */
int cdi_regenerate(const char *path, const char *backup_folder, Error *error);
/* Keeps the text of the spec at that path, under a name that no other spec or earlier copy has. */
int cdi_back_up(const char *path, const char *text, const char *backup_folder, Error *error);
