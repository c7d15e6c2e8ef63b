// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Stands in for NVIDIA's module: it has a version, owns major 195, binds the GPU and is pinned by whoever opens it. */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#define NVIDIA_MAJOR 195

const char *nvidia_version(void);
const char *nvidia_version(void) {
        return DRIVER_VERSION;
}
EXPORT_SYMBOL(nvidia_version);

/* For lab-gpu to take a reference by. */
int nvidia_pin;
EXPORT_SYMBOL_GPL(nvidia_pin);

/* A driver that refuses the GPU, and one whose removal hangs beyond the reach of any signal. */
static bool refuse, hang;
module_param(refuse, bool, 0444);
module_param(hang, bool, 0644);

/* The GPU's settings, which go with the module. NVML's stand-in reads and writes them. */
static uint persistence, compute_mode, power_limit = 400000, graphics_clock = 1400, memory_clock = 1200;
module_param(persistence, uint, 0644);
module_param(compute_mode, uint, 0644);
module_param(power_limit, uint, 0644);
module_param(graphics_clock, uint, 0644);
module_param(memory_clock, uint, 0644);

static ssize_t version_read(struct file *file, char __user *buffer, size_t size, loff_t *offset) {
        return simple_read_from_buffer(buffer, size, offset, DRIVER_VERSION, strlen(DRIVER_VERSION));
}

static int information_show(struct seq_file *file, void *data) {
        seq_puts(file, "Model: \t\t Stand-in\nDevice Minor: \t 0\n");
        return 0;
}

static struct proc_dir_entry *gpus;

static int gpu_probe(struct pci_dev *gpu, const struct pci_device_id *id) {
        proc_create_single("information", 0444, proc_mkdir(pci_name(gpu), gpus), information_show);
        return 0;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .read = version_read };
static const struct pci_device_id ids[] = { { PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID) }, {} };
static struct pci_driver driver = { .name = "nvidia", .id_table = ids, .probe = gpu_probe };

static int __init nvidia_init(void) {
        int r = refuse ? -ENODEV : register_chrdev(NVIDIA_MAJOR, "nvidia-frontend", &operations);
        if (r < 0)
                return r;

        gpus = proc_mkdir("gpus", proc_mkdir("driver/nvidia", NULL));
        return pci_register_driver(&driver);
}

static void __exit nvidia_exit(void) {
        while (hang)
                msleep(1000);

        pci_unregister_driver(&driver);
        remove_proc_subtree("driver/nvidia", NULL);
        unregister_chrdev(NVIDIA_MAJOR, "nvidia-frontend");
}

module_init(nvidia_init);
module_exit(nvidia_exit);
MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("GPL");
