liblockstep_a_SOURCES += \
	src/core/diagnose/answer.h \
	src/core/diagnose/circumstances.c src/core/diagnose/circumstances.h \
	src/core/diagnose/diagnosis.c src/core/diagnose/diagnosis.h \
	src/core/diagnose/driver.c src/core/diagnose/driver.h \
	src/core/diagnose/faults.c src/core/diagnose/faults.h \
	src/core/diagnose/findings.c src/core/diagnose/findings.h \
	src/core/diagnose/packages.c src/core/diagnose/packages.h \
	src/core/diagnose/upgrade.c
