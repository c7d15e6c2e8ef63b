liblockstep_a_SOURCES += \
	src/core/facts/action.h \
	src/core/facts/calendar.c src/core/facts/calendar.h \
	src/core/facts/cluster.h \
	src/core/facts/facts.c src/core/facts/facts.h \
	src/core/facts/reply.h \
	src/core/facts/selector.c src/core/facts/selector.h \
	src/core/facts/settings.h \
	src/core/facts/usage.c src/core/facts/usage.h \
	src/core/fleet/cordon.c src/core/fleet/cordon.h \
	src/core/fleet/fence.c src/core/fleet/fence.h \
	src/core/fleet/publish.c src/core/fleet/publish.h \
	src/core/fleet/slots.c src/core/fleet/slots.h \
	src/core/plan/host.c src/core/plan/host.h \
	src/core/plan/operands.c src/core/plan/operands.h \
	src/core/plan/plan.c src/core/plan/plan.h \
	src/core/plan/pods.c src/core/plan/pods.h \
	src/core/repair/attempt.c \
	src/core/repair/change.c \
	src/core/repair/decide.c src/core/repair/decide.h \
	src/core/repair/decision.c src/core/repair/decision.h \
	src/core/repair/drain.c \
	src/core/repair/failed.c \
	src/core/repair/gate.c src/core/repair/gate.h \
	src/core/repair/goal.c src/core/repair/goal.h \
	src/core/repair/guard.c src/core/repair/guard.h \
	src/core/repair/hooks.c src/core/repair/hooks.h \
	src/core/repair/notice.c src/core/repair/notice.h \
	src/core/repair/operation.c \
	src/core/repair/record.c src/core/repair/record.h \
	src/core/repair/rejection.c src/core/repair/rejection.h \
	src/core/repair/request.c src/core/repair/request.h \
	src/core/repair/restore.c \
	src/core/repair/start.c \
	src/core/repair/statistics.c src/core/repair/statistics.h \
	src/core/repair/steps.h \
	src/core/repair/validate.c
