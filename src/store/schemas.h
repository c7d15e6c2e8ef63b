#pragma once

#include "core/notice.h"
#include "core/plan.h"
#include "store/codec.h"

/* What a worker or an order's unit tells the daemon. */
typedef struct Reply {
        Status status;
        const char *detail;
        DriverFacts driver;
        Usage usage;
        Kubelet kubelet; /* with either look */
        Hooks hooks;     /* likewise */
} Reply;

typedef struct UserList {
        LIST(User) users;
        bool complete;
        Strings unreadable;
        const char *unexplained; /* a module with references that no process explains */
} UserList;

/* Private to one version of the daemon, but for its status and detail: an order outlives an upgrade. */
extern const Schema reply_schema;

/* Public: lockstepctl --json prints these, so a member's name is part of the interface. */
extern const Schema diagnosis_schema, blocker_schema, warning_schema, rejected_schema, plan_schema, user_list_schema;

const char *reply_format(Arena *arena, const Reply *reply);
int reply_parse(Arena *arena, const char *text, Reply *ret, Error *error);
