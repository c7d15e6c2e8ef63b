liblockstep_a_SOURCES += \
	src/kube/blocking-client.c src/kube/blocking-client.h \
	src/kube/client.c src/kube/client.h \
	src/kube/cluster.c src/kube/cluster.h \
	src/kube/events.c src/kube/events.h \
	src/kube/eviction.c src/kube/eviction.h \
	src/kube/kubeconfig.c src/kube/kubeconfig.h \
	src/kube/objects.c src/kube/objects.h \
	src/kube/watch-cache.c src/kube/watch-cache.h \
	src/kube/writes.c src/kube/writes.h
