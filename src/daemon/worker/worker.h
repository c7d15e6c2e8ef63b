#pragma once

/* The daemon never blocks. What does runs in a worker: the daemon re-executed, which prints one Reply. */

#include "core/runner/actions.h"

/* It has a file of its own so that the cluster tier can put another in its place. */
Reply worker_run(const Work *work);
