include src/host/bridge/sources.mk
include src/host/driver/sources.mk
include src/host/packages/sources.mk
include src/host/proof/sources.mk
include src/host/upgrade/sources.mk
include src/host/users/sources.mk

liblockstep_a_SOURCES += \
	src/host/hooks.c src/host/hooks.h \
	src/host/membership.c src/host/membership.h \
	src/host/observe.c src/host/observe.h \
	src/host/probe.c src/host/probe.h \
	src/host/processes.c src/host/processes.h \
	src/host/report.c src/host/report.h \
	src/host/room.c src/host/room.h
