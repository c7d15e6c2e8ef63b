liblockstep_a_SOURCES += \
	src/host/upgrade/apt.c \
	src/host/upgrade/dnf-automatic.c src/host/upgrade/dnf-automatic.h \
	src/host/upgrade/dnf.c \
	src/host/upgrade/gate.c src/host/upgrade/gate.h \
	src/host/upgrade/helper.c src/host/upgrade/helper.h \
	src/host/upgrade/manager.c src/host/upgrade/manager.h \
	src/host/upgrade/package-run.c src/host/upgrade/package-run.h \
	src/host/upgrade/pending.c src/host/upgrade/pending.h \
	src/host/upgrade/prepare.c src/host/upgrade/prepare.h \
	src/host/upgrade/saved-set.c src/host/upgrade/saved-set.h \
	src/host/upgrade/test-build.c src/host/upgrade/test-build.h \
	src/host/upgrade/way-back-helper.c src/host/upgrade/way-back-helper.h \
	src/host/upgrade/way-back.c src/host/upgrade/way-back.h

helperdir = $(pkgdatadir)/helpers
dist_helper_DATA = \
	src/host/upgrade/helpers/apt_archive.py \
	src/host/upgrade/helpers/apt_plan.py \
	src/host/upgrade/helpers/apt_verbs.py \
	src/host/upgrade/helpers/back_dnf.py \
	src/host/upgrade/helpers/back_dpkg.py \
	src/host/upgrade/helpers/back_restore.py \
	src/host/upgrade/helpers/back_rpm.py \
	src/host/upgrade/helpers/back_save.py \
	src/host/upgrade/helpers/back_system.py \
	src/host/upgrade/helpers/back_zypper.py \
	src/host/upgrade/helpers/dnf4_library.py \
	src/host/upgrade/helpers/dnf4_locks.py \
	src/host/upgrade/helpers/dnf5_library.py \
	src/host/upgrade/helpers/dnf5_locks.py \
	src/host/upgrade/helpers/dnf_library.py \
	src/host/upgrade/helpers/dnf_plan.py \
	src/host/upgrade/helpers/dnf_release.py \
	src/host/upgrade/helpers/dnf_ties.py \
	src/host/upgrade/helpers/dnf_verbs.py \
	src/host/upgrade/helpers/locks.py \
	src/host/upgrade/helpers/main.py \
	src/host/upgrade/helpers/protocol.py \
	src/host/upgrade/helpers/rpm_versions.py \
	src/host/upgrade/helpers/way_back.py \
	src/host/upgrade/helpers/zypp_locks.py
