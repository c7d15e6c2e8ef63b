#pragma once

/* Whatever touches NVIDIA's libraries runs in a child with a deadline, since any call may crash or hang. */

#include "base/codec.h"
#include "core/diagnose/driver.h"

/* The child is this program again, with that option and one argument, which main() passes to prove_as_child(). */
#define PROOF_CHILD_OPTION "--proof-child"

typedef struct ChildTask {
        const char *name;
        Strings variables;     /* they replace this process's own of those names */
        const Schema *schema;  /* of the answer */
        const char **ret_call; /* if not NULL, gets the call that the child never came back from */
} ChildTask;

/* It blocks. -ETIME if the child hung. */
int child_ask(Arena *arena, const DriverFacts *driver, const ChildTask *task, void *ret, Error *error);
/* In the child. It does not return. */
_Noreturn void child_answer(const Schema *schema, const void *answer);
