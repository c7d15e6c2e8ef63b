AM_CPPFLAGS = -include config.h -I$(top_srcdir)/src -I$(top_builddir) $(DEPS_CFLAGS) \
	-DDAEMON_PATH='"$(sbindir)/gpu-lockstepd"'
# Callbacks have their signatures given to them, so unused parameters are the rule.
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr
LDADD = liblockstep.a $(DEPS_LIBS)

bin_PROGRAMS = lockstepctl
sbin_PROGRAMS = gpu-lockstepd
noinst_LIBRARIES = liblockstep.a libdaemon.a

liblockstep_a_SOURCES = \
	src/base/arena.c src/base/arena.h \
	src/base/bus.c src/base/bus.h \
	src/base/child.c src/base/child.h \
	src/base/clock.c src/base/clock.h \
	src/base/error.c src/base/error.h \
	src/base/file.c src/base/file.h \
	src/base/http.c src/base/http.h \
	src/base/json.c src/base/json.h \
	src/base/log.c src/base/log.h \
	src/base/macro.h \
	src/base/paths.h \
	src/base/process.c src/base/process.h \
	src/base/root.c src/base/root.h \
	src/base/text.c src/base/text.h \
	src/base/timer.c src/base/timer.h \
	src/base/yaml.c src/base/yaml.h \
	src/base/zone.c src/base/zone.h \
	src/core/action.h \
	src/core/answer.h \
	src/core/attempt.c \
	src/core/calendar.c src/core/calendar.h \
	src/core/change.c \
	src/core/cluster.h \
	src/core/cordon.c src/core/cordon.h \
	src/core/cure.c src/core/cure.h \
	src/core/decision.c src/core/decision.h \
	src/core/diagnosis.c src/core/diagnosis.h \
	src/core/drain.c \
	src/core/driver.c src/core/driver.h \
	src/core/facts.c src/core/facts.h \
	src/core/failed.c \
	src/core/fence.c src/core/fence.h \
	src/core/findings.c src/core/findings.h \
	src/core/gate.c src/core/gate.h \
	src/core/guard.c src/core/guard.h \
	src/core/hooks.c src/core/hooks.h \
	src/core/machine.c src/core/machine.h \
	src/core/notice.c src/core/notice.h \
	src/core/operands.c src/core/operands.h \
	src/core/order.c \
	src/core/packages.c src/core/packages.h \
	src/core/plan.c src/core/plan.h \
	src/core/plan-host.c src/core/plan-host.h \
	src/core/pods.c src/core/pods.h \
	src/core/publish.c src/core/publish.h \
	src/core/record.c src/core/record.h \
	src/core/rejection.c src/core/rejection.h \
	src/core/request.c src/core/request.h \
	src/core/restore.c \
	src/core/selector.c src/core/selector.h \
	src/core/settings.h \
	src/core/slots.c src/core/slots.h \
	src/core/start.c \
	src/core/steps.h \
	src/core/tally.c src/core/tally.h \
	src/core/usage.c src/core/usage.h \
	src/core/validate.c \
	src/host/apt.c \
	src/host/apt-origins.c src/host/apt-origins.h \
	src/host/boot.c src/host/boot.h \
	src/host/cdi.c src/host/cdi.h \
	src/host/cgroup.c src/host/cgroup.h \
	src/host/containers.c src/host/containers.h \
	src/host/device-set.c src/host/device-set.h \
	src/host/devices.c src/host/devices.h \
	src/host/dnf.c \
	src/host/dnf-automatic.c src/host/dnf-automatic.h \
	src/host/gate.c src/host/gate.h \
	src/host/hooks.c src/host/hooks.h \
	src/host/initramfs.c src/host/initramfs.h \
	src/host/kernel.c src/host/kernel.h \
	src/host/kubelet.c src/host/kubelet.h \
	src/host/launched.c src/host/launched.h \
	src/host/libraries.c src/host/libraries.h \
	src/host/modinfo.c src/host/modinfo.h \
	src/host/modprobe.c src/host/modprobe.h \
	src/host/module.c src/host/module.h \
	src/host/module-cache.c src/host/module-cache.h \
	src/host/observe.c src/host/observe.h \
	src/host/package-log.c src/host/package-log.h \
	src/host/package-manager.c src/host/package-manager.h \
	src/host/packages.c src/host/packages.h \
	src/host/pci.c src/host/pci.h \
	src/host/pending.c src/host/pending.h \
	src/host/probe.c src/host/probe.h \
	src/host/processes.c src/host/processes.h \
	src/host/reload.c src/host/reload.h \
	src/host/report.c src/host/report.h \
	src/host/smi.c src/host/smi.h \
	src/host/transaction.c src/host/transaction.h \
	src/host/units.c src/host/units.h \
	src/host/users.c src/host/users.h \
	src/kube/claims.c src/kube/claims.h \
	src/kube/client.c src/kube/client.h \
	src/kube/cluster.c src/kube/cluster.h \
	src/kube/dialogue.c src/kube/dialogue.h \
	src/kube/events.c src/kube/events.h \
	src/kube/kubeconfig.c src/kube/kubeconfig.h \
	src/kube/mirror.c src/kube/mirror.h \
	src/kube/objects.c src/kube/objects.h \
	src/kube/paging.c src/kube/paging.h \
	src/kube/session.c src/kube/session.h \
	src/kube/writes.c src/kube/writes.h \
	src/store/codec.c src/store/codec.h \
	src/store/config.c src/store/config.h \
	src/store/config-keys.c src/store/config-keys.h \
	src/store/history.c src/store/history.h \
	src/store/record-file.c src/store/record-file.h \
	src/store/schemas.c src/store/schemas.h

# All of the daemon but its worker, which the cluster tier replaces.
libdaemon_a_SOURCES = \
	src/daemon/announce.c src/daemon/announce.h \
	src/daemon/bus-methods.c src/daemon/bus-methods.h \
	src/daemon/bus-object.c src/daemon/bus-object.h \
	src/daemon/bus-values.c src/daemon/bus-values.h \
	src/daemon/configuration.c src/daemon/configuration.h \
	src/daemon/errand.c src/daemon/errand.h \
	src/daemon/exports.c src/daemon/exports.h \
	src/daemon/jobs.c src/daemon/jobs.h \
	src/daemon/ledger.c src/daemon/ledger.h \
	src/daemon/logind.c src/daemon/logind.h \
	src/daemon/look.c \
	src/daemon/main.c \
	src/daemon/manager.c src/daemon/manager.h \
	src/daemon/metrics.c src/daemon/metrics.h \
	src/daemon/notify.c src/daemon/notify.h \
	src/daemon/order.c src/daemon/order.h \
	src/daemon/polkit.c src/daemon/polkit.h \
	src/daemon/queries.c src/daemon/queries.h \
	src/daemon/systemd.c src/daemon/systemd.h \
	src/daemon/triggers.c src/daemon/triggers.h \
	src/daemon/view.c src/daemon/view.h \
	src/daemon/warnings.c src/daemon/warnings.h \
	src/daemon/worker.h

gpu_lockstepd_SOURCES = src/daemon/worker.c
gpu_lockstepd_LDADD = libdaemon.a $(LDADD)

lockstepctl_SOURCES = \
	src/ctl/config.c \
	src/ctl/consent.c src/ctl/consent.h \
	src/ctl/control.c \
	src/ctl/ctl.h \
	src/ctl/daemon-state.c src/ctl/daemon-state.h \
	src/ctl/doctor.c src/ctl/doctor.h \
	src/ctl/doctor-cluster.c \
	src/ctl/fleet.c src/ctl/fleet.h \
	src/ctl/fleet-table.c \
	src/ctl/history.c \
	src/ctl/inspect.c \
	src/ctl/main.c \
	src/ctl/manifest.c \
	src/ctl/notice.c \
	src/ctl/output.c src/ctl/output.h \
	src/ctl/report.c \
	src/ctl/site.c src/ctl/site.h \
	src/ctl/status.c

BUILT_SOURCES = manifest.inc
manifest.inc: src/ctl/manifest.yaml
	$(AM_V_GEN)$(SED) -e 's/["\\]/\\&/g' -e 's/.*/"&\\n"/' $< >$@

gpu-lockstep.service: units/gpu-lockstep.service.in Makefile
	$(AM_V_GEN)$(SED) 's|@sbindir[@]|$(sbindir)|' $< >$@

buspolicydir = $(datadir)/dbus-1/system.d
catalogdir = $(prefix)/lib/systemd/catalog
completiondir = $(datadir)/bash-completion/completions
exampledir = $(docdir)/examples
polkitdir = $(datadir)/polkit-1/actions
pkgsysconfdir = $(sysconfdir)/gpu-lockstep

systemdsystemunit_DATA = gpu-lockstep.service
dist_buspolicy_DATA = units/io.gpu_lockstep.Manager1.conf
dist_catalog_DATA = units/gpu-lockstep.catalog
dist_completion_DATA = conf/completion/lockstepctl
dist_polkit_DATA = units/io.gpu_lockstep.policy
dist_pkgsysconf_DATA = conf/gpu-lockstep.conf
dist_pkgdata_DATA = conf/apt.conf
dist_pkgdata_SCRIPTS = conf/before-removal
dist_doc_DATA = README.md \
	docs/architecture.md \
	docs/blockers.md \
	docs/findings.md \
	docs/formats.md \
	docs/gating.md \
	docs/kubernetes.md \
	docs/operating.md \
	docs/performance.md \
	docs/testing.md
dist_example_DATA = docs/examples/alerts.yml
dist_example_SCRIPTS = docs/examples/slurm-hook
dist_man_MANS = \
	docs/man/gpu-lockstep.conf.5 \
	docs/man/gpu-lockstepd.8 \
	docs/man/io.gpu_lockstep.Manager1.5 \
	docs/man/lockstepctl.1

install-data-local:
	$(MKDIR_P) $(DESTDIR)$(pkgsysconfdir)/hooks.d

CLEANFILES = manifest.inc gpu-lockstep.service
EXTRA_DIST = LICENSE src/ctl/manifest.yaml units/gpu-lockstep.service.in

check_PROGRAMS = tests/simulation/simulate tests/cluster/standin-daemon
check_PROGRAMS += tests/fuzz/replay
tests_fuzz_replay_SOURCES = tests/fuzz/replay.c tests/fuzz/targets.c tests/fuzz/targets.h
tests_simulation_simulate_SOURCES = \
	tests/simulation/api.c \
	tests/simulation/daemon.c \
	tests/simulation/faults.c \
	tests/simulation/fleet.c tests/simulation/fleet.h \
	tests/simulation/host.c \
	tests/simulation/main.c \
	tests/simulation/promises.c
tests_cluster_standin_daemon_SOURCES = tests/cluster/standin-worker.c
tests_cluster_standin_daemon_LDADD = libdaemon.a $(LDADD)

# For tools/test, which runs them itself.
.PHONY: test-programs
test-programs: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) $(bin_PROGRAMS) $(check_PROGRAMS)

if HAVE_CHECK
TESTS = tests/unit/unit-tests
check_PROGRAMS += tests/unit/unit-tests
tests_unit_unit_tests_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS)
tests_unit_unit_tests_LDADD = $(LDADD) $(CHECK_LIBS)
tests_unit_unit_tests_SOURCES = \
	tests/unit/main.c \
	tests/unit/suites.h \
	tests/unit/test-calendar.c \
	tests/unit/test-config.c \
	tests/unit/test-gate.c \
	tests/unit/test-guard.c \
	tests/unit/test-host.c \
	tests/unit/test-machine.c \
	tests/unit/test-packages.c \
	tests/unit/test-reboot.c \
	tests/unit/test-record.c \
	tests/unit/test-requests.c \
	tests/unit/test-slots.c \
	tests/unit/test-text.c \
	tests/unit/world.c tests/unit/world.h
else
check-local:
	@echo 'The unit tests need Check: install it and run configure again.' >&2; false
endif
