#pragma once

/* The steps that change the driver. Each starts an operation, and it is that operation's success that completes it. */

#include "core/repair/decision.h"

Progress change_await_operation(Decision *d);
/* The pause after the guard or an inhibitor has deferred an operation. */
Progress change_await_back_off(Decision *d);

Progress step_install(Decision *d);
Progress step_roll_back(Decision *d);
Progress step_confirm_install(Decision *d);
Progress step_rebuild_initramfs(Decision *d);
Progress step_reload(Decision *d);
Progress step_reboot(Decision *d);
/* A load, a refresh, or an install that leaves the driver's version as it is. None of them disturbs anybody. */
Progress step_change_live(Decision *d);
