liblockstep_a_SOURCES += \
	src/host/packages/apt.c \
	src/host/packages/contents.c src/host/packages/contents.h \
	src/host/packages/dnf-automatic.c src/host/packages/dnf-automatic.h \
	src/host/packages/dnf.c \
	src/host/packages/gate-memory.c src/host/packages/gate-memory.h \
	src/host/packages/gate-resolve.c src/host/packages/gate-resolve.h \
	src/host/packages/gate.c src/host/packages/gate.h \
	src/host/packages/helper.c src/host/packages/helper.h \
	src/host/packages/installed.c src/host/packages/installed.h \
	src/host/packages/log.c src/host/packages/log.h \
	src/host/packages/manager.c src/host/packages/manager.h \
	src/host/packages/package-run.c src/host/packages/package-run.h \
	src/host/packages/pending.c src/host/packages/pending.h \
	src/host/packages/prepare.c src/host/packages/prepare.h \
	src/host/packages/room.c src/host/packages/room.h \
	src/host/packages/support.c src/host/packages/support.h \
	src/host/packages/transaction.c src/host/packages/transaction.h \
	src/host/packages/way-back-helper.c src/host/packages/way-back-helper.h \
	src/host/packages/way-back-plan.c src/host/packages/way-back-plan.h \
	src/host/packages/way-back-save.c \
	src/host/packages/way-back-set.c src/host/packages/way-back-set.h \
	src/host/packages/way-back.c src/host/packages/way-back.h \
	src/host/packages/zypper.c src/host/packages/zypper.h

helperdir = $(pkgdatadir)/helpers
dist_helper_DATA = \
	src/host/packages/helpers/apt_archive.py \
	src/host/packages/helpers/apt_plan.py \
	src/host/packages/helpers/apt_verbs.py \
	src/host/packages/helpers/back_dnf.py \
	src/host/packages/helpers/back_dpkg.py \
	src/host/packages/helpers/back_restore.py \
	src/host/packages/helpers/back_rpm.py \
	src/host/packages/helpers/back_save.py \
	src/host/packages/helpers/back_system.py \
	src/host/packages/helpers/back_zypper.py \
	src/host/packages/helpers/dnf4_library.py \
	src/host/packages/helpers/dnf4_locks.py \
	src/host/packages/helpers/dnf5_library.py \
	src/host/packages/helpers/dnf5_locks.py \
	src/host/packages/helpers/dnf_library.py \
	src/host/packages/helpers/dnf_plan.py \
	src/host/packages/helpers/dnf_release.py \
	src/host/packages/helpers/dnf_ties.py \
	src/host/packages/helpers/dnf_verbs.py \
	src/host/packages/helpers/locks.py \
	src/host/packages/helpers/main.py \
	src/host/packages/helpers/protocol.py \
	src/host/packages/helpers/rpm_versions.py \
	src/host/packages/helpers/way_back.py \
	src/host/packages/helpers/zypp_locks.py
