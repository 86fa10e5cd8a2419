//! The part of libfabric that is used, as the headers in `rdma/` declare it.
//!
//! Most of the API is inline functions that call through tables, so the tables are declared here. A
//! struct that the library allocates ends after the last field that is used, which keeps it right for
//! every version.

use std::ffi::{c_char, c_int, c_void};

pub(super) type Pointer = *mut c_void;

/// Declares constants, and for the layout test lists each under its name in the header.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub(super) const $name: $type = $value;)*)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i64)] =
            &[$($((concat!("FI_", stringify!($name)), $name as i64),)*)*];
    };
}

constants! {
    u64 {
        MSG = 1 << 1,
        RMA = 1 << 2,
        READ = 1 << 8,
        WRITE = 1 << 9,
        RECV = 1 << 10,
        SEND = 1 << 11,
        REMOTE_READ = 1 << 12,
        REMOTE_WRITE = 1 << 13,
        COMPLETION = 1 << 24,
        DELIVERY_COMPLETE = 1 << 28,
        MR_DMABUF = 1 << 40,
        HMEM = 1 << 47,
        CONTEXT2 = 1 << 52,
        CONTEXT = 1 << 59,
        ORDER_SAS = 1 << 8,
        ADDR_UNSPEC = u64::MAX,
    }
    c_int {
        MR_LOCAL = 1 << 2,
        MR_VIRT_ADDR = 1 << 4,
        MR_ALLOCATED = 1 << 5,
        MR_PROV_KEY = 1 << 6,
        MR_ENDPOINT = 1 << 9,
        MR_HMEM = 1 << 10,
        EP_RDM = 3,
        THREAD_SAFE = 1,
        RM_ENABLED = 2,
        CQ_FORMAT_MSG = 2,
        WAIT_NONE = 0,
        WAIT_FD = 3,
        ENABLE = 6,
        HMEM_SYSTEM = 0,
        HMEM_CUDA = 1,
        HMEM_ROCR = 2,
        HMEM_ZE = 3,
        HMEM_NEURON = 4,
        EAVAIL = 259,
        OPT_ENDPOINT = 0,
        OPT_FI_HMEM_P2P = 8,
        OPT_CUDA_API_PERMITTED = 10,
        HMEM_P2P_REQUIRED = 1,
    }
    u32 {
        SOCKADDR_IN = 2,
        SOCKADDR_IN6 = 3,
    }
}

/// Declares structs whose fields have their C names, and lists them for the layout test. Those
/// marked `zeroed` hold no function pointer, and default to zero.
macro_rules! structures {
    ($($($zeroed:ident)? ($name:ident = $c_name:ident) { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(super) struct $name { $(pub(super) $field: $type,)* }
            structures!(@default $name $($zeroed)?);
        )*

        /// The struct, and the name, offset and size of each field.
        #[cfg(test)]
        pub(super) const FIELDS: &[(&str, &str, usize, usize)] = &[$($((
            stringify!($c_name),
            stringify!($field),
            std::mem::offset_of!($name, $field),
            size_of::<$type>(),
        ),)*)*];
    };
    (@default $name:ident) => {};
    (@default $name:ident zeroed) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

/// Opens an object from its parent and attributes. The last argument is a context.
pub(super) type Open<A> = unsafe extern "C" fn(*mut Fid, *mut A, *mut *mut Fid, Pointer) -> c_int;
/// Starts an operation on an endpoint, with flags.
pub(super) type Start<M> = unsafe extern "C" fn(*mut Fid, *const M, u64) -> isize;

structures! {
    zeroed (Info = fi_info) {
        next: *mut Info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize,
        dest_addrlen: usize, src_addr: Pointer, dest_addr: Pointer, handle: Pointer,
        tx_attr: *mut TxAttr, rx_attr: *mut RxAttr, ep_attr: *mut EpAttr,
        domain_attr: *mut DomainAttr, fabric_attr: *mut FabricAttr,
    }
    zeroed (TxAttr = fi_tx_attr) {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize,
        size: usize, iov_limit: usize, rma_iov_limit: usize,
    }
    zeroed (RxAttr = fi_rx_attr) {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize,
    }
    zeroed (EpAttr = fi_ep_attr) {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize,
    }
    zeroed (DomainAttr = fi_domain_attr) {
        domain: Pointer, name: *const c_char, threading: c_int, control_progress: c_int,
        data_progress: c_int, resource_mgmt: c_int, av_type: c_int, mr_mode: c_int,
        mr_key_size: usize,
    }
    zeroed (FabricAttr = fi_fabric_attr) {
        fabric: Pointer, name: *const c_char, prov_name: *const c_char,
    }

    zeroed (Fid = fid) { fclass: usize, context: Pointer, ops: *const Ops }
    (Ops = fi_ops) {
        size: usize,
        close: unsafe extern "C" fn(*mut Fid) -> c_int,
        bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut Fid, c_int, Pointer) -> c_int,
    }

    (Fabric = fid_fabric) { fid: Fid, ops: *const FabricOps }
    (FabricOps = fi_ops_fabric) { size: usize, domain: Open<Info> }

    (Domain = fid_domain) { fid: Fid, ops: *const DomainOps, mr: *const MrOps }
    (DomainOps = fi_ops_domain) {
        size: usize, av_open: Open<AvAttr>, cq_open: Open<CqAttr>, endpoint: Open<Info>,
    }
    (MrOps = fi_ops_mr) {
        size: usize, reg: usize, regv: usize,
        regattr: unsafe extern "C" fn(*mut Fid, *const MrAttr, u64, *mut *mut Fid) -> c_int,
    }

    (Mr = fid_mr) { fid: Fid, mem_desc: Pointer, key: u64 }
    zeroed (MrAttr = fi_mr_attr) {
        // With `MR_DMABUF` this points to a `DmaBuf`.
        mr_iov: *const IoVec, iov_count: usize, access: u64, offset: u64, requested_key: u64,
        context: Pointer, auth_key_size: usize, auth_key: Pointer, iface: c_int, device: u64,
        hmem_data: Pointer, page_size: usize, base_mr: Pointer, sub_mr_cnt: usize,
    }
    (DmaBuf = fi_mr_dmabuf) { fd: c_int, offset: u64, len: usize, base_addr: usize }

    (Av = fid_av) { fid: Fid, ops: *const AvOps }
    zeroed (AvAttr = fi_av_attr) {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: Pointer,
        map_addr: Pointer, flags: u64,
    }
    (AvOps = fi_ops_av) {
        size: usize,
        insert: unsafe extern "C" fn(*mut Fid, *const u8, usize, *mut u64, u64, Pointer) -> c_int,
    }

    (Cq = fid_cq) { fid: Fid, ops: *const CqOps }
    zeroed (CqAttr = fi_cq_attr) {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int,
        wait_cond: c_int, wait_set: Pointer,
    }
    (CqOps = fi_ops_cq) {
        size: usize,
        read: unsafe extern "C" fn(*mut Fid, *mut Completion, usize) -> isize,
        readfrom: usize,
        readerr: unsafe extern "C" fn(*mut Fid, *mut CqError, u64) -> isize,
        sread: unsafe extern "C" fn(*mut Fid, *mut Completion, usize, Pointer, c_int) -> isize,
        sreadfrom: usize,
        signal: unsafe extern "C" fn(*mut Fid) -> c_int,
        strerror: unsafe extern "C" fn(*mut Fid, c_int, Pointer, *mut u8, usize) -> *const c_char,
    }
    zeroed (Completion = fi_cq_msg_entry) { op_context: Pointer, flags: u64, len: usize }
    zeroed (CqError = fi_cq_err_entry) {
        op_context: Pointer, flags: u64, len: usize, buf: Pointer, data: u64, tag: u64, olen: usize,
        err: c_int, prov_errno: c_int, err_data: Pointer, err_data_size: usize, src_addr: u64,
    }

    (Endpoint = fid_ep) {
        fid: Fid, ops: *const EndpointOps, cm: *const CmOps, msg: *const MsgOps, rma: *const RmaOps,
    }
    (EndpointOps = fi_ops_ep) {
        size: usize, cancel: usize, getopt: usize,
        setopt: unsafe extern "C" fn(*mut Fid, c_int, c_int, *const c_void, usize) -> c_int,
    }
    (CmOps = fi_ops_cm) {
        size: usize, setname: usize,
        getname: unsafe extern "C" fn(*mut Fid, *mut u8, *mut usize) -> c_int,
    }
    (MsgOps = fi_ops_msg) {
        size: usize, recv: usize, recvv: usize, recvmsg: Start<Message>,
        send: usize, sendv: usize, sendmsg: Start<Message>,
    }
    (RmaOps = fi_ops_rma) {
        size: usize, read: usize, readv: usize, readmsg: Start<RmaMessage>,
        write: usize, writev: usize, writemsg: Start<RmaMessage>,
    }
    (Message = fi_msg) {
        msg_iov: *const IoVec, desc: *mut usize, iov_count: usize, addr: u64, context: Pointer,
        data: u64,
    }
    (RmaMessage = fi_msg_rma) {
        msg_iov: *const IoVec, desc: *mut usize, iov_count: usize, addr: u64,
        rma_iov: *const RmaIoVec, rma_iov_count: usize, context: Pointer, data: u64,
    }
    zeroed (IoVec = iovec) { iov_base: usize, iov_len: usize }
    zeroed (RmaIoVec = fi_rma_iov) { addr: u64, len: usize, key: u64 }
    zeroed (Context = fi_context2) { internal: [usize; 8] }
}

/// `FI_VERSION`
pub(super) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
