//! Rust equivalents of UCX's function-like macros.

#![allow(non_snake_case)]

use crate::*;

/// Whether a status pointer holds an error.
#[inline]
pub fn UCS_PTR_IS_ERR(pointer: ucs_status_ptr_t) -> bool {
    pointer.addr() >= UCS_ERR_LAST as usize
}

/// Whether a status pointer is a request.
#[inline]
pub fn UCS_PTR_IS_PTR(pointer: ucs_status_ptr_t) -> bool {
    pointer.addr().wrapping_sub(1) < UCS_ERR_LAST as usize - 1
}

/// The status in a status pointer that is not a request.
#[inline]
pub fn UCS_PTR_RAW_STATUS(pointer: ucs_status_ptr_t) -> ucs_status_t {
    pointer.addr() as ucs_status_t
}

/// The status in a status pointer; `UCS_INPROGRESS` for a request.
#[inline]
pub fn UCS_PTR_STATUS(pointer: ucs_status_ptr_t) -> ucs_status_t {
    if UCS_PTR_IS_PTR(pointer) { UCS_INPROGRESS } else { UCS_PTR_RAW_STATUS(pointer) }
}

/// A status as a status pointer.
#[inline]
pub fn UCS_STATUS_PTR(status: ucs_status_t) -> ucs_status_ptr_t {
    std::ptr::without_provenance_mut(status as usize)
}

/// Whether a status is an error.
#[inline]
pub const fn UCS_STATUS_IS_ERR(status: ucs_status_t) -> bool {
    status < 0
}

/// The datatype of contiguous elements of `size` bytes.
#[inline]
pub const fn ucp_dt_make_contig(size: usize) -> ucp_datatype_t {
    (size as ucp_datatype_t) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG as ucp_datatype_t
}

/// The datatype of an array of [`ucp_dt_iov_t`].
#[inline]
pub const fn ucp_dt_make_iov() -> ucp_datatype_t {
    UCP_DATATYPE_IOV as ucp_datatype_t
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_pointers_have_three_states() {
        let request = std::ptr::without_provenance_mut(0x1000);
        let states = [
            UCS_STATUS_PTR(UCS_OK),
            request,
            UCS_STATUS_PTR(UCS_ERR_CANCELED),
            UCS_STATUS_PTR(UCS_ERR_LAST),
        ];
        assert_eq!(states.map(UCS_PTR_IS_PTR), [false, true, false, false]);
        assert_eq!(states.map(UCS_PTR_IS_ERR), [false, false, true, true]);
        assert_eq!(
            states.map(UCS_PTR_STATUS),
            [UCS_OK, UCS_INPROGRESS, UCS_ERR_CANCELED, UCS_ERR_LAST]
        );
    }
}
