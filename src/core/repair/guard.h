#pragma once

#include "core/plan/plan.h"

/* The last check before an order is carried out, on facts that were read for it under the package lock. Returns why
 * not, or NULL. */
const char *guard_objection(Arena *arena, const Facts *f, const Record *record);
/* Otherwise it needs only the driver's facts. */
bool guard_needs_users(const Attempt *attempt);
