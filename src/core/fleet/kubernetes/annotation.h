#pragma once

/* Requests that come through the Node's annotation. */

#include "core/repair/decision.h"

/* The annotation stays until the record that took it is on disk, so that a restart cannot lose the request. */
void annotation_take_request(Decision *d);
void annotation_remove_request(Decision *d);
