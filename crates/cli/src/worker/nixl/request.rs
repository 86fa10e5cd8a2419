//! Descriptor lists, and the requests that are made of them.

use std::ffi::{CStr, CString, c_int};
use std::sync::Arc;

use anyhow::Result;
use lanebench_engine::{Descriptor, Op};
use lanebench_loader::call;

use super::agent::{Agent, Segment};
use super::library::Owned;
use super::sys::{self, NULL, Raw};
use crate::plan::Slices;

/// The two ends of a lane's requests.
#[derive(Clone)]
pub(super) struct Ends {
    pub(super) agent: Arc<Agent>,
    pub(super) slices: Slices,
    /// For each piece.
    pub(super) local: Vec<Segment>,
    pub(super) remote: Vec<Segment>,
    /// The agent that registered `remote`.
    pub(super) peer: CString,
}

impl Ends {
    /// The local list and the remote one, for the request in a slot, and the length of each.
    fn lists(&self, slot: usize, descriptors: &[Descriptor]) -> Result<([Owned; 2], usize)> {
        let nixl = self.agent.nixl;
        // SAFETY: the call stores a list of the type expected.
        let list = |segment: Segment| unsafe {
            let mut list = Owned::empty(nixl.api.nixl_capi_destroy_xfer_dlist);
            call!(nixl, nixl_capi_create_xfer_dlist(segment.kind, &mut list.raw)).map(|()| list)
        };
        let (local, remote) = (list(self.local[0])?, list(self.remote[0])?);
        let add = |list: &Owned, (address, device), len| {
            // SAFETY: the list is alive. NIXL checks its ranges when it is used.
            unsafe { call!(nixl, nixl_capi_xfer_dlist_add_desc(list.raw, address, len, device)) }
        };
        let (first, mut count) = (slot * descriptors.len(), 0);
        for (near, far, block) in self.slices.placed(descriptors) {
            add(&local, self.local[near].place(block.local, first + count), block.len)?;
            add(&remote, self.remote[far].place(block.remote, first + count), block.len)?;
            count += 1;
        }
        Ok(([local, remote], count))
    }

    pub(super) fn request(
        &self,
        slot: usize,
        op: Op,
        descriptors: &[Descriptor],
    ) -> Result<Request> {
        let (agent, ([local, remote], _)) = (&self.agent, self.lists(slot, descriptors)?);
        let (op, peer, mut raw) = (code_of(op), self.peer.as_ptr(), NULL);
        // SAFETY: the call copies the lists and the name, and stores a request.
        unsafe {
            call!(
                agent.nixl,
                nixl_capi_create_xfer_req(
                    agent.raw(),
                    op,
                    local.raw,
                    remote.raw,
                    peer,
                    &mut raw,
                    NULL
                )
            )?;
        }
        Ok(Request { raw, agent: agent.clone() })
    }

    /// Has NIXL look up the descriptors once, for any number of requests.
    pub(super) fn prepare(&self, slot: usize, descriptors: &[Descriptor]) -> Result<Prepared> {
        let (agent, ([local, remote], count)) = (&self.agent, self.lists(slot, descriptors)?);
        let prepare = |owner: &CStr, list: Owned| {
            let mut raw = NULL;
            // SAFETY: the call copies the list and the name, and stores a prepared list.
            unsafe {
                call!(
                    agent.nixl,
                    nixl_capi_prep_xfer_dlist(
                        agent.raw(),
                        owner.as_ptr(),
                        list.raw,
                        &mut raw,
                        NULL
                    )
                )?;
            }
            anyhow::Ok(PreparedList { raw, agent: agent.clone() })
        };
        Ok(Prepared {
            local: prepare(c"", local)?,
            remote: prepare(&self.peer, remote)?,
            indices: (0..count.try_into()?).collect(),
        })
    }
}

fn code_of(op: Op) -> c_int {
    match op {
        Op::Read => sys::READ,
        Op::Write => sys::WRITE,
    }
}

pub(super) struct Prepared {
    local: PreparedList,
    remote: PreparedList,
    indices: Vec<c_int>,
}

impl Prepared {
    pub(super) fn request(&self, op: Op) -> Result<Request> {
        let (agent, op, mut raw) = (&self.local.agent, code_of(op), NULL);
        let (local, remote) = (self.local.raw, self.remote.raw);
        let (indices, count) = (self.indices.as_ptr(), self.indices.len());
        // SAFETY: the call copies `count` indices for each side, and stores a request.
        let made = unsafe {
            let make = agent.nixl.api.nixl_capi_make_xfer_req;
            make(agent.raw(), op, local, indices, count, remote, indices, count, &mut raw, NULL)
        };
        agent.nixl.check("nixl_capi_make_xfer_req", made)?;
        Ok(Request { raw, agent: agent.clone() })
    }
}

struct PreparedList {
    raw: Raw,
    agent: Arc<Agent>,
}

impl Drop for PreparedList {
    fn drop(&mut self) {
        let api = &self.agent.nixl.api;
        // SAFETY: nothing else holds the list, and requests do not refer to it.
        unsafe { (api.nixl_capi_release_xfer_dlist_handle)(self.agent.raw(), self.raw) };
    }
}

pub(super) struct Request {
    raw: Raw,
    agent: Arc<Agent>,
}

impl Request {
    /// Returns true if it is complete already. It has a notification only if `options` have one.
    #[inline]
    pub(super) fn post(&self, options: &Owned) -> Result<bool> {
        let (nixl, agent) = (self.agent.nixl, self.agent.raw());
        // SAFETY: the objects are alive, and the lane keeps the memory registered.
        let status = unsafe { (nixl.api.nixl_capi_post_xfer_req)(agent, self.raw, options.raw) };
        nixl.is_done("nixl_capi_post_xfer_req", status)
    }

    #[inline]
    pub(super) fn poll(&self) -> Result<bool> {
        let (nixl, agent) = (self.agent.nixl, self.agent.raw());
        // SAFETY: the objects are alive.
        let status = unsafe { (nixl.api.nixl_capi_get_xfer_status)(agent, self.raw) };
        nixl.is_done("nixl_capi_get_xfer_status", status)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let api = &self.agent.nixl.api;
        // SAFETY: nothing else holds the request. If it cannot be cancelled, neither call frees it.
        unsafe {
            (api.nixl_capi_release_xfer_req)(self.agent.raw(), self.raw);
            (api.nixl_capi_destroy_xfer_req)(self.raw);
        }
    }
}
