/* Sends one datagram, and makes the mistake that its argument names. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words)
{
	static char own[8];
	int is_unloaded = strcmp(words[1], "unloaded") == 0;
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 });
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq),
		.cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD, .sq_sig_all = 1 });
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1 },
		      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE | IBV_QP_SQ_PSN);
	struct ibv_ah_attr route = { .is_global = 1, .port_num = 1 };
	ibv_query_gid(context, 1, 0, &route.grh.dgid);

	void *plugin = is_unloaded ? dlopen("./plugin", RTLD_NOW) : NULL;
	char *buffer = plugin ? (char *)dlsym(plugin, "buffer") + 8192 : own;
	struct ibv_sge entry = { (uintptr_t)buffer, 8, ibv_reg_mr(pd, buffer, 8, 0)->lkey };
	if (plugin) {
		dlclose(plugin);
		syscall(SYS_mmap, entry.addr & -4096, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	}
	struct ibv_send_wr *bad, send = { .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND,
					  .wr.ud = { ibv_create_ah(pd, &route), qp->qp_num } };
	ibv_post_send(qp, &send, &bad);
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}))
		;
	puts(ibv_wc_status_str(cq->status));
	return is_unloaded ? 0 : ibv_wc_read_byte_len(cq) * 0;
}
