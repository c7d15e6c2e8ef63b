#pragma once

/* Our changes to the Node, and their undoing. */

#include "core/repair/decision.h"

/* The attempt's Node, or NULL if that is not known now, was deleted or has registered again. */
const Node *attempt_node(const Facts *f, const Attempt *attempt);

/* Rebuilds the undo list of an attempt whose record was lost. False until the cluster has been read. */
bool attempt_recover(Decision *d);

/* Each of these needs the attempt's Node and is true when it is done. Otherwise it has asked for what is missing and
 * named the wait. */
bool cordon_ensure(Decision *d);
bool cordon_lift(Decision *d);
bool operands_pause(Decision *d, const Plan *plan);
bool operands_restore(Decision *d);
