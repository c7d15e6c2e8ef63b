/* SPDX-License-Identifier: Apache-2.0 */
/* Stands in for NVML and libcuda. */

const char *library_version(void);
const char *library_version(void) {
        return DRIVER_VERSION;
}
