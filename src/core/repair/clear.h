#pragma once

/* The steps that get everybody off the driver. */

#include "core/repair/decision.h"

/* Fills in d->goal, and leaves these steps if the driver no longer needs them. */
Progress clear_prepare(Decision *d);
Progress clear_time_out(Decision *d);

Progress step_check_host(Decision *d);
Progress step_close(Decision *d);
/* Fills in d->plan, which the steps after it carry out. */
Progress step_check_plan(Decision *d);
Progress step_drain(Decision *d);
Progress step_await_blockers(Decision *d);
Progress step_evacuate(Decision *d);
Progress step_pause_agents(Decision *d);
Progress step_stop_containers(Decision *d);
Progress step_end_processes(Decision *d);
/* The units that are not the driver's own. */
Progress step_stop_workloads(Decision *d);
Progress step_stop_units(Decision *d);
Progress step_pin_slot(Decision *d);
Progress step_evict_agents(Decision *d);

/* How often the users are probed while we wait for one to go. */
#define USER_POLL (250 * USEC_PER_MSEC)
