// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Depends on nvidia and, like the real one, refuses to load beside another version of it. */
#include <linux/fs.h>
#include <linux/module.h>

const char *nvidia_version(void);

static const struct file_operations operations = { .owner = THIS_MODULE };

static int __init uvm_init(void) {
        if (strcmp(nvidia_version(), DRIVER_VERSION) != 0)
                return -EINVAL;

        /* Each version has a major of its own, so that every reload leaves the old device node wrong. */
        return register_chrdev(UVM_MAJOR, "nvidia-uvm", &operations);
}

static void __exit uvm_exit(void) {
        unregister_chrdev(UVM_MAJOR, "nvidia-uvm");
}

module_init(uvm_init);
module_exit(uvm_exit);
MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("GPL");
