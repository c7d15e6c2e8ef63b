liblockstep_a_SOURCES += \
	src/fleetlock/client.c src/fleetlock/client.h
