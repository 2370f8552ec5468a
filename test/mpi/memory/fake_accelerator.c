/* An accelerator component with no hardware. Open MPI 5 prefers any that starts to its null one. */
#include <opal_config.h>

#include "fake_device.h"

struct fake_device fake_device;

#if OPAL_MAJOR_VERSION >= 5

#include <opal/constants.h>
#include <opal/mca/accelerator/accelerator.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_in(const char *area, const void *address)
{
    return (uintptr_t)address - (uintptr_t)area < DEVICE_SIZE;
}

static void *reach(const void *address)
{
    return is_in(fake_device.memory, address)
               ? fake_device.view + ((const char *)address - fake_device.memory)
               : (void *)address;
}

static int check_address(const void *address, int *device, uint64_t *flags)
{
    bool is_managed = is_in(fake_device.managed, address);
    bool is_ours = is_managed || is_in(fake_device.memory, address);

    *device = is_ours ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = is_managed ? MCA_ACCELERATOR_FLAGS_UNIFIED_MEMORY : 0;
    return is_ours;
}

static int copy(int to_device UNUSED, int from_device UNUSED, void *to, const void *from,
                size_t length, opal_accelerator_transfer_type_t type UNUSED)
{
    if (fake_device.copies_fail)
        return OPAL_ERROR;
    memmove(reach(to), reach(from), length);
    return OPAL_SUCCESS;
}

static int copy_on_stream(int to_device, int from_device, void *to, const void *from, size_t length,
                          opal_accelerator_stream_t *stream UNUSED,
                          opal_accelerator_transfer_type_t type)
{
    return copy(to_device, from_device, to, from, length, type);
}

static int create_stream(int device UNUSED, opal_accelerator_stream_t **stream)
{
    *stream = OBJ_NEW(opal_accelerator_stream_t);
    return *stream ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

#if OPAL_MAJOR_VERSION >= 6
static bool has_ipc(void)
{
    return false;
}

static void get_memory_kind(ompi_memkind_t *kind)
{
    *kind = (ompi_memkind_t){0};
}

static int create_event(int device UNUSED, opal_accelerator_event_t **event, bool for_ipc UNUSED)
#else
static int create_event(int device UNUSED, opal_accelerator_event_t **event)
#endif
{
    *event = OBJ_NEW(opal_accelerator_event_t);
    return *event ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

/* Every copy is over when it returns, so an event has nothing to wait for. */
static int record_event(int device UNUSED, opal_accelerator_event_t *event UNUSED,
                        opal_accelerator_stream_t *stream UNUSED)
{
    return OPAL_SUCCESS;
}

static int query_event(int device UNUSED, opal_accelerator_event_t *event UNUSED)
{
    return OPAL_SUCCESS;
}

static int register_host(int device UNUSED, void *address UNUSED, size_t length UNUSED)
{
    return OPAL_SUCCESS;
}

static int unregister_host(int device UNUSED, void *address UNUSED)
{
    return OPAL_SUCCESS;
}

static int get_device(int *device)
{
    *device = 0;
    return OPAL_SUCCESS;
}

static int get_pci_address(int device UNUSED, opal_accelerator_pci_attr_t *address UNUSED)
{
    return OPAL_ERR_NOT_SUPPORTED;
}

static opal_accelerator_base_module_t *init(void)
{
    static opal_accelerator_base_module_t module = {
        .check_addr = check_address,
        .create_stream = create_stream,
        .create_event = create_event,
        .record_event = record_event,
        .query_event = query_event,
        .mem_copy_async = copy_on_stream,
        .mem_copy = copy,
        .mem_move = copy,
        .host_register = register_host,
        .host_unregister = unregister_host,
        .get_device = get_device,
        .get_device_pci_attr = get_pci_address,
#if OPAL_MAJOR_VERSION >= 6
        .is_ipc_enabled = has_ipc,
        .get_memkind = get_memory_kind,
#endif
    };
    const int usable = PROT_READ | PROT_WRITE;

    fake_device.memory = mmap(NULL, DEVICE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fake_device.view = mmap(NULL, DEVICE_SIZE, usable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fake_device.managed = mmap(NULL, DEVICE_SIZE, usable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return fake_device.memory == MAP_FAILED || fake_device.view == MAP_FAILED ||
                   fake_device.managed == MAP_FAILED
               ? NULL
               : &module;
}

static void finalize(opal_accelerator_base_module_t *module UNUSED)
{
    munmap(fake_device.memory, DEVICE_SIZE);
    munmap(fake_device.view, DEVICE_SIZE);
    munmap(fake_device.managed, DEVICE_SIZE);
}

opal_accelerator_base_component_t mca_accelerator_fake_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "fake"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};

#endif
