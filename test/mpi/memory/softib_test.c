/* softib refuses a registration that has gone stale, in each way that the kernel shows. */
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "test/softib/tests/peer.h"
#include "ways.h"

static struct peer a, b;
static struct ibv_mr *mr;
static struct area area;

static void connect_to_area(const struct way *way)
{
    int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct utsname system;

    if (fd < 0 || close(fd) != 0 || uname(&system) != 0 || strverscmp(system.release, "6.11") < 0)
        skip();
    peer_open(&a, (struct peer_options){0});
    peer_open(&b, (struct peer_options){0});
    peer_connect(&a, &b);
    fill_pattern(a.buffer, BUFFER_SIZE, 0);
    area = area_open(way);
}

/* From the middle of a page, so that offsets into the region and into its pages differ. */
static void register_area(void)
{
    require(!mr || ibv_dereg_mr(mr) == 0);
    mr = ibv_reg_mr(b.pd, area.memory + 100, AREA_SIZE - 100, ALL_ACCESS);
    require(mr);
}

static int close_all(UNUSED void **state)
{
    require(!mr || ibv_dereg_mr(mr) == 0);
    mr = NULL;
    if (area.memory)
        area_close(&area);
    area.memory = NULL;
    peer_close(&a);
    peer_close(&b);
    return 0;
}

static void expect_write(size_t offset, enum ibv_wc_status status)
{
    struct work work = work_for(&a, &b, IBV_WR_RDMA_WRITE, 8);

    /* As a program would, which gives the mapping new pages if it has none. */
    memset(area.memory, 0, AREA_SIZE);
    work.wr.wr.rdma.remote_addr = (uintptr_t)area.memory + offset;
    work.wr.wr.rdma.rkey = mr->rkey;
    post(&a, work);
    expect_completion(&a, status);
    assert_int_equal(memcmp(area.memory + offset, a.buffer, 8) == 0, status == IBV_WC_SUCCESS);
}

static void replace_or_skip(const struct way *way)
{
    if (!way->replace(&area))
        skip();
}

static void only_a_new_registration_reaches_new_pages(void **state)
{
    const struct way *way = *state;

    connect_to_area(way);
    register_area();
    expect_write(AREA_SIZE - 8, IBV_WC_SUCCESS);
    replace_or_skip(way);
    register_area();
    expect_write(AREA_SIZE - 8, IBV_WC_SUCCESS);

    require(ibv_dereg_mr(mr) == 0);
    mr = NULL;
    area_close(&area);
    area = area_open(way);
    register_area();
    replace_or_skip(way);
    expect_write(AREA_SIZE - 8, IBV_WC_REM_ACCESS_ERR);
}

static void only_the_truncated_part_of_a_file_is_stale(void **state)
{
    connect_to_area(*state);
    register_area();
    require(ftruncate(area.fd, AREA_SIZE / 2) == 0 && ftruncate(area.fd, AREA_SIZE) == 0);
    expect_write(AREA_SIZE / 2 - 8, IBV_WC_SUCCESS);
    expect_write(AREA_SIZE / 2 - 7, IBV_WC_REM_ACCESS_ERR);
}

int main(void)
{
    struct CMUnitTest tests[2 * way_count];
    size_t count = 0;

    for (const struct way *way = ways; way < ways + way_count; way++) {
        /* The kernel reports guard pages to nobody. */
        if (strcmp(way->name, "guarded") == 0)
            continue;
        tests[count++] = (struct CMUnitTest){way->name, only_a_new_registration_reaches_new_pages,
                                             NULL, close_all, (void *)way};
        if (strstr(way->name, "truncated"))
            tests[count++] = (struct CMUnitTest){"only part truncated",
                                                 only_the_truncated_part_of_a_file_is_stale, NULL,
                                                 close_all, (void *)way};
    }
    return _cmocka_run_group_tests("stale registrations", tests, count, NULL, NULL);
}
