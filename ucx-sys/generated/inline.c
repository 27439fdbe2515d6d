#include "wrapper.h"

// Static wrappers

int ucs_ternary_auto_value_is_yes_or_try__ucx_sys(ucs_ternary_auto_value_t value) { return ucs_ternary_auto_value_is_yes_or_try(value); }
int ucs_ternary_auto_value_is_yes_or_no__ucx_sys(ucs_ternary_auto_value_t value) { return ucs_ternary_auto_value_is_yes_or_no(value); }
int ucs_cpu_is_set__ucx_sys(int cpu, const ucs_cpu_set_t *cpusetp) { return ucs_cpu_is_set(cpu, cpusetp); }
int ucs_cpu_set_is_empty__ucx_sys(const ucs_cpu_set_t *cpusetp) { return ucs_cpu_set_is_empty(cpusetp); }
int ucs_cpu_set_find_lcs__ucx_sys(const ucs_cpu_set_t *cpu_mask) { return ucs_cpu_set_find_lcs(cpu_mask); }
ucs_status_t ucp_init__ucx_sys(const ucp_params_t *params, const ucp_config_t *config, ucp_context_h *context_p) { return ucp_init(params, config, context_p); }
void ucs_list_head_init__ucx_sys(ucs_list_link_t *head) { ucs_list_head_init(head); }
void ucs_list_insert_replace__ucx_sys(ucs_list_link_t *prev, ucs_list_link_t *next, ucs_list_link_t *elem) { ucs_list_insert_replace(prev, next, elem); }
void ucs_list_replace__ucx_sys(ucs_list_link_t *elem, ucs_list_link_t *replacement) { ucs_list_replace(elem, replacement); }
void ucs_list_insert_after__ucx_sys(ucs_list_link_t *pos, ucs_list_link_t *new_link) { ucs_list_insert_after(pos, new_link); }
void ucs_list_insert_before__ucx_sys(ucs_list_link_t *pos, ucs_list_link_t *new_link) { ucs_list_insert_before(pos, new_link); }
void ucs_list_del__ucx_sys(ucs_list_link_t *elem) { ucs_list_del(elem); }
int ucs_list_is_empty__ucx_sys(const ucs_list_link_t *head) { return ucs_list_is_empty(head); }
int ucs_list_is_first__ucx_sys(const ucs_list_link_t *head, const ucs_list_link_t *elem) { return ucs_list_is_first(head, elem); }
int ucs_list_is_last__ucx_sys(const ucs_list_link_t *head, const ucs_list_link_t *elem) { return ucs_list_is_last(head, elem); }
int ucs_list_is_only__ucx_sys(const ucs_list_link_t *head, const ucs_list_link_t *elem) { return ucs_list_is_only(head, elem); }
void ucs_list_splice_tail__ucx_sys(ucs_list_link_t *head, ucs_list_link_t *newlist) { ucs_list_splice_tail(head, newlist); }
unsigned long ucs_list_length__ucx_sys(ucs_list_link_t *head) { return ucs_list_length(head); }
unsigned int ucs_callbackq_dispatch__ucx_sys(ucs_callbackq_t *cbq) { return ucs_callbackq_dispatch(cbq); }
ucs_linear_func_t ucs_linear_func_make__ucx_sys(double c, double m) { return ucs_linear_func_make(c, m); }
double ucs_linear_func_apply__ucx_sys(ucs_linear_func_t f, double x) { return ucs_linear_func_apply(f, x); }
ucs_linear_func_t ucs_linear_func_add__ucx_sys(ucs_linear_func_t func1, ucs_linear_func_t func2) { return ucs_linear_func_add(func1, func2); }
ucs_linear_func_t ucs_linear_func_add3__ucx_sys(ucs_linear_func_t func1, ucs_linear_func_t func2, ucs_linear_func_t func3) { return ucs_linear_func_add3(func1, func2, func3); }
ucs_linear_func_t ucs_linear_func_sub__ucx_sys(ucs_linear_func_t func1, ucs_linear_func_t func2) { return ucs_linear_func_sub(func1, func2); }
void ucs_linear_func_add_inplace__ucx_sys(ucs_linear_func_t *func1, ucs_linear_func_t func2) { ucs_linear_func_add_inplace(func1, func2); }
ucs_linear_func_t ucs_linear_func_compose__ucx_sys(ucs_linear_func_t outer, ucs_linear_func_t inner) { return ucs_linear_func_compose(outer, inner); }
ucs_status_t ucs_linear_func_intersect__ucx_sys(ucs_linear_func_t func1, ucs_linear_func_t func2, double *x_intersect) { return ucs_linear_func_intersect(func1, func2, x_intersect); }
void ucs_linear_func_add_value_at__ucx_sys(ucs_linear_func_t *func, ucs_linear_func_t baseline_func, double baseline_x) { ucs_linear_func_add_value_at(func, baseline_func, baseline_x); }
int ucs_linear_func_is_equal__ucx_sys(ucs_linear_func_t func1, ucs_linear_func_t func2, double epsilon) { return ucs_linear_func_is_equal(func1, func2, epsilon); }
int ucs_linear_func_is_zero__ucx_sys(ucs_linear_func_t func, double epsilon) { return ucs_linear_func_is_zero(func, epsilon); }
unsigned int uct_worker_progress__ucx_sys(uct_worker_h worker) { return uct_worker_progress(worker); }
ucs_status_t uct_iface_flush__ucx_sys(uct_iface_h iface, unsigned int flags, uct_completion_t *comp) { return uct_iface_flush(iface, flags, comp); }
ucs_status_t uct_iface_fence__ucx_sys(uct_iface_h iface, unsigned int flags) { return uct_iface_fence(iface, flags); }
void uct_iface_release_desc__ucx_sys(void *desc) { uct_iface_release_desc(desc); }
ucs_status_t uct_ep_put_short__ucx_sys(uct_ep_h ep, const void *buffer, unsigned int length, uint64_t remote_addr, uct_rkey_t rkey) { return uct_ep_put_short(ep, buffer, length, remote_addr, rkey); }
ssize_t uct_ep_put_bcopy__ucx_sys(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg, uint64_t remote_addr, uct_rkey_t rkey) { return uct_ep_put_bcopy(ep, pack_cb, arg, remote_addr, rkey); }
ucs_status_t uct_ep_put_zcopy__ucx_sys(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp) { return uct_ep_put_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp); }
ucs_status_t uct_ep_get_short__ucx_sys(uct_ep_h ep, void *buffer, unsigned int length, uint64_t remote_addr, uct_rkey_t rkey) { return uct_ep_get_short(ep, buffer, length, remote_addr, rkey); }
ucs_status_t uct_ep_get_bcopy__ucx_sys(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg, size_t length, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp) { return uct_ep_get_bcopy(ep, unpack_cb, arg, length, remote_addr, rkey, comp); }
ucs_status_t uct_ep_get_zcopy__ucx_sys(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp) { return uct_ep_get_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp); }
ucs_status_t uct_ep_am_short__ucx_sys(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload, unsigned int length) { return uct_ep_am_short(ep, id, header, payload, length); }
ucs_status_t uct_ep_am_short_iov__ucx_sys(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt) { return uct_ep_am_short_iov(ep, id, iov, iovcnt); }
ssize_t uct_ep_am_bcopy__ucx_sys(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg, unsigned int flags) { return uct_ep_am_bcopy(ep, id, pack_cb, arg, flags); }
ucs_status_t uct_ep_am_zcopy__ucx_sys(uct_ep_h ep, uint8_t id, const void *header, unsigned int header_length, const uct_iov_t *iov, size_t iovcnt, unsigned int flags, uct_completion_t *comp) { return uct_ep_am_zcopy(ep, id, header, header_length, iov, iovcnt, flags, comp); }
ucs_status_t uct_ep_atomic_cswap64__ucx_sys(uct_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result, uct_completion_t *comp) { return uct_ep_atomic_cswap64(ep, compare, swap, remote_addr, rkey, result, comp); }
ucs_status_t uct_ep_atomic_cswap32__ucx_sys(uct_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr, uct_rkey_t rkey, uint32_t *result, uct_completion_t *comp) { return uct_ep_atomic_cswap32(ep, compare, swap, remote_addr, rkey, result, comp); }
ucs_status_t uct_ep_atomic32_post__ucx_sys(uct_ep_h ep, uct_atomic_op_t opcode, uint32_t value, uint64_t remote_addr, uct_rkey_t rkey) { return uct_ep_atomic32_post(ep, opcode, value, remote_addr, rkey); }
ucs_status_t uct_ep_atomic64_post__ucx_sys(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value, uint64_t remote_addr, uct_rkey_t rkey) { return uct_ep_atomic64_post(ep, opcode, value, remote_addr, rkey); }
ucs_status_t uct_ep_atomic32_fetch__ucx_sys(uct_ep_h ep, uct_atomic_op_t opcode, uint32_t value, uint32_t *result, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp) { return uct_ep_atomic32_fetch(ep, opcode, value, result, remote_addr, rkey, comp); }
ucs_status_t uct_ep_atomic64_fetch__ucx_sys(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value, uint64_t *result, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp) { return uct_ep_atomic64_fetch(ep, opcode, value, result, remote_addr, rkey, comp); }
ucs_status_t uct_ep_pending_add__ucx_sys(uct_ep_h ep, uct_pending_req_t *req, unsigned int flags) { return uct_ep_pending_add(ep, req, flags); }
void uct_ep_pending_purge__ucx_sys(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg) { uct_ep_pending_purge(ep, cb, arg); }
ucs_status_t uct_ep_flush__ucx_sys(uct_ep_h ep, unsigned int flags, uct_completion_t *comp) { return uct_ep_flush(ep, flags, comp); }
ucs_status_t uct_ep_fence__ucx_sys(uct_ep_h ep, unsigned int flags) { return uct_ep_fence(ep, flags); }
ucs_status_t uct_ep_tag_eager_short__ucx_sys(uct_ep_h ep, uct_tag_t tag, const void *data, size_t length) { return uct_ep_tag_eager_short(ep, tag, data, length); }
ssize_t uct_ep_tag_eager_bcopy__ucx_sys(uct_ep_h ep, uct_tag_t tag, uint64_t imm, uct_pack_callback_t pack_cb, void *arg, unsigned int flags) { return uct_ep_tag_eager_bcopy(ep, tag, imm, pack_cb, arg, flags); }
ucs_status_t uct_ep_tag_eager_zcopy__ucx_sys(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov, size_t iovcnt, unsigned int flags, uct_completion_t *comp) { return uct_ep_tag_eager_zcopy(ep, tag, imm, iov, iovcnt, flags, comp); }
ucs_status_ptr_t uct_ep_tag_rndv_zcopy__ucx_sys(uct_ep_h ep, uct_tag_t tag, const void *header, unsigned int header_length, const uct_iov_t *iov, size_t iovcnt, unsigned int flags, uct_completion_t *comp) { return uct_ep_tag_rndv_zcopy(ep, tag, header, header_length, iov, iovcnt, flags, comp); }
ucs_status_t uct_ep_tag_rndv_cancel__ucx_sys(uct_ep_h ep, void *op) { return uct_ep_tag_rndv_cancel(ep, op); }
ucs_status_t uct_ep_tag_rndv_request__ucx_sys(uct_ep_h ep, uct_tag_t tag, const void *header, unsigned int header_length, unsigned int flags) { return uct_ep_tag_rndv_request(ep, tag, header, header_length, flags); }
ucs_status_t uct_iface_tag_recv_zcopy__ucx_sys(uct_iface_h iface, uct_tag_t tag, uct_tag_t tag_mask, const uct_iov_t *iov, size_t iovcnt, uct_tag_context_t *ctx) { return uct_iface_tag_recv_zcopy(iface, tag, tag_mask, iov, iovcnt, ctx); }
ucs_status_t uct_iface_tag_recv_cancel__ucx_sys(uct_iface_h iface, uct_tag_context_t *ctx, int force) { return uct_iface_tag_recv_cancel(iface, ctx, force); }
void uct_iface_progress_enable__ucx_sys(uct_iface_h iface, unsigned int flags) { uct_iface_progress_enable(iface, flags); }
void uct_iface_progress_disable__ucx_sys(uct_iface_h iface, unsigned int flags) { uct_iface_progress_disable(iface, flags); }
unsigned int uct_iface_progress__ucx_sys(uct_iface_h iface) { return uct_iface_progress(iface); }
void uct_completion_update_status__ucx_sys(uct_completion_t *comp, ucs_status_t status) { uct_completion_update_status(comp, status); }
