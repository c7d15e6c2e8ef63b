#pragma once

/* The core's structs in D-Bus messages. Each text is made printable, since D-Bus refuses what is not UTF-8. */

#include "base/bus.h"
#include "core/plan/plan.h"
#include "core/repair/notice.h"
#include "store/history.h"

#define BUS_ENTRIES "a(ssss)"
#define BUS_USERS "a(usssss)"
#define BUS_PLAN "sb" BUS_ENTRIES "asas" BUS_ENTRIES

int append_findings(sd_bus_message *m, const Diagnosis *diagnosis);
int append_blockers(sd_bus_message *m, Blockers blockers);
int append_rejections(sd_bus_message *m, Rejections rejections);
int append_warnings(sd_bus_message *m, Warnings warnings);
int append_users(sd_bus_message *m, const Usage *usage);
int append_plan(sd_bus_message *m, const Plan *plan);
int append_history(sd_bus_message *m, const History *history);
