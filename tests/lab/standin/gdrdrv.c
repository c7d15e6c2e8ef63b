// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Stands in for GDRCopy's module: it holds nvidia, and is no part of the driver's packages. */
#include <linux/fs.h>
#include <linux/module.h>

const char *nvidia_version(void);

/* The real one takes whichever is free. */
static int major = 240;
module_param(major, int, 0444);

static const struct file_operations operations = { .owner = THIS_MODULE };

static int __init gdrdrv_init(void) {
        pr_info("gdrdrv: on driver %s\n", nvidia_version());
        return register_chrdev(major, "gdrdrv", &operations);
}

static void __exit gdrdrv_exit(void) {
        unregister_chrdev(major, "gdrdrv");
}

module_init(gdrdrv_init);
module_exit(gdrdrv_exit);
MODULE_LICENSE("GPL");
