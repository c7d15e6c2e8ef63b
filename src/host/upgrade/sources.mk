liblockstep_a_SOURCES += \
	src/host/upgrade/coverage.c src/host/upgrade/coverage.h \
	src/host/upgrade/gate.c src/host/upgrade/gate.h \
	src/host/upgrade/helper.c src/host/upgrade/helper.h \
	src/host/upgrade/manager.c src/host/upgrade/manager.h \
	src/host/upgrade/new-module.c src/host/upgrade/new-module.h \
	src/host/upgrade/pending.c src/host/upgrade/pending.h \
	src/host/upgrade/prepare.c src/host/upgrade/prepare.h \
	src/host/upgrade/saved-set.c src/host/upgrade/saved-set.h \
	src/host/upgrade/saving.c src/host/upgrade/saving.h \
	src/host/upgrade/test-build.c src/host/upgrade/test-build.h \
	src/host/upgrade/way-back.c src/host/upgrade/way-back.h

helperdir = $(pkgdatadir)/helpers
dist_helper_DATA = \
	src/host/upgrade/helpers/apt_archive.py \
	src/host/upgrade/helpers/apt_gate.py \
	src/host/upgrade/helpers/dnf4_library.py \
	src/host/upgrade/helpers/dnf5_library.py \
	src/host/upgrade/helpers/dnf_gate.py \
	src/host/upgrade/helpers/dpkg_system.py \
	src/host/upgrade/helpers/locks.py \
	src/host/upgrade/helpers/main.py \
	src/host/upgrade/helpers/protocol.py \
	src/host/upgrade/helpers/rpm_holds.py \
	src/host/upgrade/helpers/rpm_system.py \
	src/host/upgrade/helpers/rpm_versions.py \
	src/host/upgrade/helpers/way_back.py
