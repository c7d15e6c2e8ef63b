#pragma once

/* The steps that show that the driver works. */

#include "core/repair/decision.h"

Progress validate_await_operation(Decision *d);
Progress validate_prepare(Decision *d);
Progress validate_time_out(Decision *d);

Progress step_await_module(Decision *d);
Progress step_start_services(Decision *d);
Progress step_loaded_hooks(Decision *d);
Progress step_check_driver(Decision *d);
Progress step_check_partitions(Decision *d);
Progress step_validate_hooks(Decision *d);
Progress step_accept_driver(Decision *d);

/* Done once there are as many MIG instances and their kin as before the change. */
Progress await_partitions(Decision *d);
