#pragma once

/* The only code that touches the kernel's modules. */

#include "base/error.h"
#include "base/text.h"

/* Removes nvidia and all that depends on it, and adds their names to the list. -EBUSY means that all is as it was;
 * after any other error some are gone. */
int modules_unload(Arena *arena, Strings *names, Error *error);

/* Loads nvidia, then the listed modules in reverse order. */
int modules_load(Strings names, Error *error);
