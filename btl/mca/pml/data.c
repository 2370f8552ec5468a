#include "btl/mca/pml/data.h"

#include "common/pool.h"

uint32_t data_plain_flag;
opal_convertor_t data_bytes;
static struct pool convertors;

void data_start(void)
{
    static char host_memory;

    data_plain_flag = series_has_accelerator() ? 0 : OPAL_DATATYPE_FLAG_NO_GAPS;
    pool_init(&convertors, sizeof(opal_convertor_t), 1);
    OBJ_CONSTRUCT(&data_bytes, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &ompi_mpi_byte.dt.super,
                                             INT_MAX, &host_memory, 0, &data_bytes);
}

void data_stop(void)
{
    OBJ_DESTRUCT(&data_bytes);
    pool_fini(&convertors);
}

void data_init_convertor(struct data *data, const void *buffer, size_t count, ompi_datatype_t *type,
                         enum data_use use)
{
    lean_lock();
    opal_convertor_t *convertor = data->convertor = lean_need(pool_get(&convertors));
    lean_unlock();

    OMPI_DATATYPE_RETAIN(type);
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    if (use == DATA_TO_SEND)
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &type->super, count,
                                                 buffer, 0, convertor);
    else
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &type->super, count,
                                                 buffer, 0, convertor);
    if (!opal_convertor_need_buffers(convertor) && !(convertor->flags & COMPAT_ON_DEVICE))
        data_free_convertor(data);
}

void data_free_convertor(struct data *data)
{
    ompi_datatype_t *type = (ompi_datatype_t *)data->convertor->pDesc;

    OBJ_DESTRUCT(data->convertor);
    OMPI_DATATYPE_RELEASE(type);
    lean_lock();
    pool_put(&convertors, data->convertor);
    lean_unlock();
    data->convertor = NULL;
}

static opal_convertor_t *seek(opal_convertor_t *convertor, size_t offset)
{
    opal_convertor_set_position(convertor, &offset);
    return convertor;
}

opal_convertor_t *data_convertor_at(const struct data *data, size_t offset,
                                    opal_convertor_t *scratch)
{
    if (data->convertor)
        return seek(data->convertor, offset);
    *scratch = data_bytes;
    return data_aim(scratch, data->base + offset);
}

size_t data_pack(const struct data *data, size_t offset, void *to, size_t length)
{
    struct iovec room = {to, length};
    uint32_t count = 1;

    if (length == 0)
        return 0;
    if (!data->convertor)
        memcpy(to, data->base + offset, length);
    else if (opal_convertor_pack(seek(data->convertor, offset), &room, &count, &length) < 0)
        lean_abort("Open MPI failed to pack a message.");
    return length;
}

void data_unpack(const struct data *data, size_t offset, const void *from, size_t length)
{
    struct iovec piece = {(void *)from, length};
    uint32_t count = 1;

    if (length == 0)
        return;
    if (!data->convertor)
        memcpy(data->base + offset, from, length);
    else if (opal_convertor_unpack(seek(data->convertor, offset), &piece, &count, &length) < 0)
        lean_abort("Open MPI failed to unpack a message.");
}
