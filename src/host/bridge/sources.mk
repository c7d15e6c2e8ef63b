liblockstep_a_SOURCES += \
	src/host/bridge/keep.c src/host/bridge/keep.h \
	src/host/bridge/kept.c src/host/bridge/kept.h \
	src/host/bridge/originals.c src/host/bridge/originals.h \
	src/host/bridge/setup.c src/host/bridge/setup.h \
	src/host/bridge/span.c src/host/bridge/span.h \
	src/host/bridge/specs.c src/host/bridge/specs.h \
	src/host/bridge/state.c src/host/bridge/state.h \
	src/host/bridge/sync.c src/host/bridge/sync.h
