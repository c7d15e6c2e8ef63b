liblockstep_a_SOURCES += \
	src/host/driver/boot.c src/host/driver/boot.h \
	src/host/driver/boot-entry.c src/host/driver/boot-entry.h \
	src/host/driver/build.c src/host/driver/build.h \
	src/host/driver/build-inputs.c src/host/driver/build-inputs.h \
	src/host/driver/build-reuse.c src/host/driver/build-reuse.h \
	src/host/driver/build-trial.c src/host/driver/build-trial.h \
	src/host/driver/cdi.c src/host/driver/cdi.h \
	src/host/driver/cpio.c src/host/driver/cpio.h \
	src/host/driver/devices.c src/host/driver/devices.h \
	src/host/driver/fabric.c src/host/driver/fabric.h \
	src/host/driver/initramfs.c src/host/driver/initramfs.h \
	src/host/driver/kernel.c src/host/driver/kernel.h \
	src/host/driver/libraries.c src/host/driver/libraries.h \
	src/host/driver/modinfo.c src/host/driver/modinfo.h \
	src/host/driver/modprobe.c src/host/driver/modprobe.h \
	src/host/driver/module.c src/host/driver/module.h \
	src/host/driver/module-cache.c src/host/driver/module-cache.h \
	src/host/driver/pci.c src/host/driver/pci.h \
	src/host/driver/platform.c src/host/driver/platform.h \
	src/host/driver/reload.c src/host/driver/reload.h \
	src/host/driver/signature.c src/host/driver/signature.h \
	src/host/driver/smi.c src/host/driver/smi.h \
	src/host/driver/supported-gpus.c src/host/driver/supported-gpus.h \
	src/host/driver/systemd-boot.c src/host/driver/systemd-boot.h \
	src/host/driver/xid.c src/host/driver/xid.h \
	src/host/hooks.c src/host/hooks.h \
	src/host/kubelet.c src/host/kubelet.h \
	src/host/observe.c src/host/observe.h \
	src/host/packages/apt.c \
	src/host/packages/contents.c src/host/packages/contents.h \
	src/host/packages/dnf.c \
	src/host/packages/dnf-automatic.c src/host/packages/dnf-automatic.h \
	src/host/packages/gate.c src/host/packages/gate.h \
	src/host/packages/gate-memory.c src/host/packages/gate-memory.h \
	src/host/packages/gate-resolve.c src/host/packages/gate-resolve.h \
	src/host/packages/helper.c src/host/packages/helper.h \
	src/host/packages/installed.c src/host/packages/installed.h \
	src/host/packages/log.c src/host/packages/log.h \
	src/host/packages/manager.c src/host/packages/manager.h \
	src/host/packages/pending.c src/host/packages/pending.h \
	src/host/packages/prepare.c src/host/packages/prepare.h \
	src/host/packages/room.c src/host/packages/room.h \
	src/host/packages/support.c src/host/packages/support.h \
	src/host/packages/transaction.c src/host/packages/transaction.h \
	src/host/packages/way-back.c src/host/packages/way-back.h \
	src/host/packages/way-back-helper.c src/host/packages/way-back-helper.h \
	src/host/packages/way-back-plan.c src/host/packages/way-back-plan.h \
	src/host/packages/way-back-save.c \
	src/host/packages/way-back-set.c src/host/packages/way-back-set.h \
	src/host/probe.c src/host/probe.h \
	src/host/processes.c src/host/processes.h \
	src/host/proof/cuda.c src/host/proof/cuda.h \
	src/host/proof/library.c src/host/proof/library.h \
	src/host/proof/nvidia-calls.h \
	src/host/proof/nvidia-types.h \
	src/host/proof/nvml.c src/host/proof/nvml.h \
	src/host/proof/prove.c src/host/proof/prove.h \
	src/host/report.c src/host/report.h \
	src/host/users/cgroup.c src/host/users/cgroup.h \
	src/host/users/containers.c src/host/users/containers.h \
	src/host/users/device-set.c src/host/users/device-set.h \
	src/host/users/launched.c src/host/users/launched.h \
	src/host/users/subject.c src/host/users/subject.h \
	src/host/users/units.c src/host/users/units.h \
	src/host/users/users.c src/host/users/users.h
