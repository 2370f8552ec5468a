/* A program's buffer. Plain data lies in one piece of host memory, and needs no convertor. */
#ifndef BTL_MCA_PML_DATA_H
#define BTL_MCA_PML_DATA_H

#include "btl/mca/pml/state.h"

struct data {
    char *base; /* of plain data */
    size_t size;
    opal_convertor_t *convertor; /* NULL for plain data; holds a reference to the datatype */
};

enum data_use { DATA_TO_SEND, DATA_TO_RECEIVE };

/* No flag at all where a buffer may lie on a device, which only the convertor can tell. */
extern uint32_t data_plain_flag __attribute__((visibility("hidden")));
/* A convertor of bytes that never ends, for data_aim. Threads work on copies of it. */
extern opal_convertor_t data_bytes __attribute__((visibility("hidden")));

void data_start(void);
void data_stop(void);

void data_init_convertor(struct data *data, const void *buffer, size_t count, ompi_datatype_t *type,
                         enum data_use use);
void data_free_convertor(struct data *data);

/* The convertor, moved to `offset`. For plain data, `scratch` is made into one. */
opal_convertor_t *data_convertor_at(const struct data *data, size_t offset,
                                    opal_convertor_t *scratch);
/* Returns how many bytes were packed: a convertor may stop before an element that does not fit. */
size_t data_pack(const struct data *data, size_t offset, void *to, size_t length);
void data_unpack(const struct data *data, size_t offset, const void *from, size_t length);

static ALWAYS_INLINE bool data_is_plain(const ompi_datatype_t *type)
{
    return type->super.flags & data_plain_flag;
}

static ALWAYS_INLINE struct data data_plain(const void *buffer, size_t count,
                                            const ompi_datatype_t *type)
{
    return (struct data){(char *)buffer + type->super.true_lb, count * type->super.size, NULL};
}

static ALWAYS_INLINE void data_init(struct data *data, const void *buffer, size_t count,
                                    ompi_datatype_t *type, enum data_use use)
{
    *data = data_plain(buffer, count, type);
    if (!data_is_plain(type) && data->size > 0)
        data_init_convertor(data, buffer, count, type, use);
}

static ALWAYS_INLINE void data_fini(struct data *data)
{
    if (unlikely(data->convertor))
        data_free_convertor(data);
}

/* btl_sendi takes its payload only from a convertor. Two stores make one for plain data. */
static ALWAYS_INLINE opal_convertor_t *data_aim(opal_convertor_t *bytes, char *base)
{
    bytes->pBaseBuf = (unsigned char *)base;
    bytes->bConverted = 0;
    return bytes;
}

#endif
