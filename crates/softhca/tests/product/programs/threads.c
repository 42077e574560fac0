/* Threads that hand buffers to each other through verbs alone, for the sanitizers.
 * "race" and "overflow" add a real bug, which must still be reported. */
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

enum { MESSAGES = 2000, DEPTH = 16, LONGEST = 20000, SENDERS = 2 };

struct request {
    struct ibv_mr *region;
    char *bytes;
};

static struct ibv_context *context;
static struct ibv_pd *domain;
static struct ibv_comp_channel *channel;
static struct ibv_cq *sent, *received;
static struct ibv_qp *qp;
static int has_race, has_overflow;
static volatile int raced;

static struct request *make_request(int length, struct ibv_sge *entry)
{
    struct request *request = malloc(sizeof *request);
    request->bytes = malloc(length);
    memset(request->bytes, length, length);
    request->region = ibv_reg_mr(domain, request->bytes, length, IBV_ACCESS_LOCAL_WRITE);
    *entry = (struct ibv_sge){(uintptr_t)request->bytes, length, request->region->lkey};
    return request;
}

static void free_request(uint64_t id)
{
    struct request *request = (struct request *)id;
    assert(!ibv_dereg_mr(request->region));
    free(request->bytes);
    free(request);
}

static void post_receive(void)
{
    struct ibv_sge entry;
    struct ibv_recv_wr receive = {(uintptr_t)make_request(LONGEST, &entry), NULL, &entry, 1}, *refused;
    assert(!ibv_post_recv(qp, &receive, &refused));
}

static void *send_all(void *unused)
{
    struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
    if (has_race)
        raced++;
    for (int count = 0; count < MESSAGES / SENDERS; count++) {
        struct ibv_sge entry;
        struct request *request = make_request(1 + count * count % LONGEST, &entry);
        ibv_wr_start(builder);
        builder->wr_id = (uintptr_t)request;
        builder->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_send(builder);
        ibv_wr_set_sge_list(builder, 1, &entry);
        assert(!ibv_wr_complete(builder));
    }
    return unused;
}

static void *reap_sends(void *unused)
{
    struct ibv_wc completion;
    for (int count = 0; count < MESSAGES; count++) {
        while (!ibv_poll_cq(sent, 1, &completion)) {}
        assert(completion.status == IBV_WC_SUCCESS);
        free_request(completion.wr_id);
    }
    return unused;
}

static void *wait_for_ever(void *unused)
{
    /* Not on the stack: AddressSanitizer keeps a cancelled frame poisoned. */
    static struct ibv_async_event event;
    ibv_get_async_event(context, &event);
    abort();
    return unused;
}

static void receive_all(void)
{
    for (int count = 0; count < MESSAGES;) {
        struct ibv_wc completion;
        struct ibv_cq *cq;
        void *user;
        assert(!ibv_get_cq_event(channel, &cq, &user) && !ibv_req_notify_cq(cq, 0));
        ibv_ack_cq_events(cq, 1);
        for (; ibv_poll_cq(cq, 1, &completion); count++) {
            char *bytes = ((struct request *)completion.wr_id)->bytes;
            assert(completion.status == IBV_WC_SUCCESS && bytes[completion.byte_len - 1] == (char)completion.byte_len);
            bytes[has_overflow * LONGEST] = 0;
            free_request(completion.wr_id);
            if (count + DEPTH < MESSAGES)
                post_receive();
        }
    }
}

static void connect_to_itself(void)
{
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
                             .ah_attr = {.is_global = 1, .port_num = 1}, .timeout = 14, .rnr_retry = 7, .min_rnr_timer = 1};
    assert(!ibv_query_gid(context, 1, 0, &to.ah_attr.grh.dgid));
    assert(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    to.qp_state = IBV_QPS_RTR;
    assert(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    assert(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                       IBV_QP_MAX_QP_RD_ATOMIC));
}

int main(int count, char **arguments)
{
    has_race = count > 1 && !strcmp(arguments[1], "race");
    has_overflow = count > 1 && !strcmp(arguments[1], "overflow");
    struct ibv_device **devices = ibv_get_device_list(NULL);
    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    domain = ibv_alloc_pd(context);
    channel = ibv_create_comp_channel(context);
    sent = ibv_create_cq(context, MESSAGES, NULL, NULL, 0);
    received = ibv_create_cq(context, DEPTH, NULL, channel, 0);
    qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
        .send_cq = sent, .recv_cq = received, .cap = {MESSAGES, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC, .pd = domain,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND});
    connect_to_itself();
    assert(!ibv_req_notify_cq(received, 0));
    for (int posted = 0; posted < DEPTH; posted++)
        post_receive();

    pthread_t waiter, threads[SENDERS + 1];
    pthread_create(&waiter, NULL, wait_for_ever, NULL);
    for (int index = 0; index <= SENDERS; index++)
        pthread_create(&threads[index], NULL, index < SENDERS ? send_all : reap_sends, NULL);
    receive_all();
    for (int index = 0; index <= SENDERS; index++)
        pthread_join(threads[index], NULL);
    assert(!pthread_cancel(waiter) && !pthread_join(waiter, NULL));

    assert(!ibv_destroy_qp(qp) && !ibv_destroy_cq(sent) && !ibv_destroy_cq(received));
    assert(!ibv_destroy_comp_channel(channel) && !ibv_dealloc_pd(domain) && !ibv_close_device(context));
    return 0;
}
