liblockstep_a_SOURCES += \
	src/store/config-keys.c \
	src/store/config.c src/store/config.h \
	src/store/history.c src/store/history.h \
	src/store/record-file.c src/store/record-file.h \
	src/store/record-revision.c src/store/record-revision.h \
	src/store/reply.c src/store/reply.h \
	src/store/status.c src/store/status.h
