lockstepctl_SOURCES += \
	src/ctl/check.c \
	src/ctl/config.c \
	src/ctl/consent.c src/ctl/consent.h \
	src/ctl/control.c \
	src/ctl/ctl.h \
	src/ctl/daemon-state.c src/ctl/daemon-state.h \
	src/ctl/doctor.c src/ctl/doctor.h \
	src/ctl/doctor-cluster.c \
	src/ctl/fleet.c src/ctl/fleet.h \
	src/ctl/fleet-table.c \
	src/ctl/follower.c src/ctl/follower.h \
	src/ctl/history.c \
	src/ctl/main.c \
	src/ctl/manifest.c \
	src/ctl/notice.c \
	src/ctl/output.c src/ctl/output.h \
	src/ctl/plan.c \
	src/ctl/report.c \
	src/ctl/schemas.c src/ctl/schemas.h \
	src/ctl/site.c src/ctl/site.h \
	src/ctl/status.c \
	src/ctl/users.c \
	src/ctl/verify.c
