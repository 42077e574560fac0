/* Finds libibverbs as NCCL does, under the name given, and prints the first adapter. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    assert(library);
    struct ibv_device **(*list)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
    const char *(*name)(struct ibv_device *) = dlsym(library, "ibv_get_device_name");
    puts(name(list(NULL)[0]));
    assert(dlvsym(library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12") && !dlclose(library));

    /* Other lookups are untouched: this one needs our own RUNPATH. */
    assert(dlopen("libbeside.so", RTLD_NOW) && dlvsym(RTLD_DEFAULT, "memcpy", "GLIBC_2.14"));
    assert(!dlopen("libmissing.so", RTLD_NOW) && strstr(dlerror(), "libmissing.so"));
    return 0;
}
