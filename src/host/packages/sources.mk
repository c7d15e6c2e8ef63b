liblockstep_a_SOURCES += \
	src/host/packages/installed.c src/host/packages/installed.h \
	src/host/packages/log.c src/host/packages/log.h \
	src/host/packages/transaction.c src/host/packages/transaction.h
