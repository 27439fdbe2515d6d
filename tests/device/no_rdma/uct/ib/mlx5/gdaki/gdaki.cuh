// UCX 1.20's device headers always include this file, which a build without RDMA does not install.
// Such a build has no InfiniBand endpoint, so these functions are never reached.
#pragma once

struct uct_rc_gda_completion_t {};

#define UNREACHED(name) \
    template <ucs_device_level_t level, typename... Arguments> \
    UCS_F_DEVICE ucs_status_t uct_rc_mlx5_gda_ep_##name(Arguments...) { return UCS_ERR_UNSUPPORTED; }
UNREACHED(put_single)
UNREACHED(put_multi)
UNREACHED(put_multi_partial)
UNREACHED(atomic_add)
UNREACHED(progress)
UNREACHED(check_completion)
#undef UNREACHED
