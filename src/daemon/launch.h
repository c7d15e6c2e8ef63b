#pragma once

/* Carrying out the runner's jobs: one on the host in a worker, with a deadline; one in the cluster as a write. */

#include "daemon/manager.h"

void launch_start(Manager *m, Job *job, const Action *action, const Facts *f);
void launch_stop(Job *job);
