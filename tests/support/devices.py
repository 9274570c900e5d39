"""Made-up device trees, for the accelerators that a test host lacks. Each function fills `root` and returns it."""

import shlex


def write(root, relative, text=""):
    path = root / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def nvidia_smi(root, script):
    """Put `root/usr/bin` on PATH to have a drydock process find it."""
    write(root, "usr/bin/nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return root


def nvidia(
    root,
    count=2,
    product="NVIDIA A100-SXM4-80GB",
    architecture="8.0",
    memory_mib=81920,
    used_mib=0,
    driver="575.57.08",
    cuda="12.9",
    cdi=True,
):
    rows = "\n".join(
        f"{index}, GPU-{index:08d}-0000-0000-0000-000000000000, {architecture}, {memory_mib}, {used_mib}, "
        f"{driver}, {product}"
        for index in range(count)
    )
    banner = f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda}     |"
    if cdi:
        names = "".join(f'- name: "{name}"\n' for name in [*range(count), "all"])
        mounts = f"containerEdits:\n  mounts:\n  - hostPath: /usr/lib/libcuda.so.{driver}\n"
        write(root, "etc/cdi/nvidia.yaml", f"cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n{names}{mounts}")
        write(root, f"usr/lib/libcuda.so.{driver}")
    return nvidia_smi(root, f"if [ $# = 0 ]; then echo {shlex.quote(banner)}; else echo {shlex.quote(rows)}; fi")


def amd(root, count=2, product="AMD Instinct MI300X", gfx_version=90402, memory_mib=196592, used_mib=0):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    write(root, "dev/kfd")
    write(root, "sys/module/amdgpu/version", "6.12.12\n")
    write(root, f"{nodes}/0/properties", "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n")
    for index in range(count):
        minor = 128 + 8 * index
        facts = f"simd_count 1216\ngfx_target_version {gfx_version}\ndevice_id 29857\ndrm_render_minor {minor}\n"
        write(root, f"{nodes}/{index + 1}/properties", facts)
        write(root, f"{nodes}/{index + 1}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {memory_mib << 20}\n")
        write(root, f"sys/class/drm/renderD{minor}/device/product_name", f"{product}\n")
        write(root, f"sys/class/drm/renderD{minor}/device/mem_info_vram_used", f"{used_mib << 20}\n")
        write(root, f"dev/dri/renderD{minor}")
    return root


def tpu(root, count=4, generation="v6e"):
    device_id = {"v4": "0x005e", "v5e": "0x0063", "v6e": "0x006f"}[generation]
    # Every Google Cloud machine has this network card, from the same vendor.
    write(root, "sys/bus/pci/devices/0000:00:01.0/vendor", "0x1ae0\n")
    write(root, "sys/bus/pci/devices/0000:00:01.0/device", "0x0042\n")
    for index in range(count):
        device = f"sys/bus/pci/devices/0000:00:{index + 4:02x}.0"
        write(root, f"{device}/vendor", "0x1ae0\n")
        write(root, f"{device}/device", f"{device_id}\n")
        if generation == "v4":
            write(root, f"dev/accel{index}")
        else:
            (root / device / "iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{index}")
            write(root, f"dev/vfio/{index}")
            write(root, "dev/vfio/vfio")
    return root
