#pragma once

/* For the packages' scripts: `systemctl daemon-reload`, unless that could cut a running container off the GPU. It then
 * says so instead. */
int reload_systemd_if_safe(void);
