#pragma once

/* What lockstepctl --json prints. A member's name here is part of the interface. */

#include "base/codec.h"
#include "core/plan/plan.h"
#include "core/repair/notice.h"

typedef struct UserList {
        LIST(User) users;
        bool complete;
        Strings unreadable;
        const char *unexplained; /* a module with references that no process explains */
} UserList;

extern const Schema diagnosis_schema, blocker_schema, warning_schema, rejected_schema, plan_schema, user_list_schema;
