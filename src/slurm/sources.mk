liblockstep_a_SOURCES += \
	src/slurm/client.c src/slurm/client.h \
	src/slurm/parse.c src/slurm/parse.h
