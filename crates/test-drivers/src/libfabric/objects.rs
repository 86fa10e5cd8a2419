//! Opening, binding and closing.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::{Mutex, MutexGuard};

use super::regions::{self, Region};
use super::sys::{self, Fid, Pointer};
use super::traffic::{self, Endpoint, Queue};
use crate::driver::violation;

/// The address of an object's C struct, which is never freed and so never reused.
pub(super) type Id = usize;

pub(super) enum Role {
    Fabric,
    Domain { name: String, device_memory: bool },
    Addresses,
    Queue(Queue),
    Endpoint(Endpoint),
    Region(Region),
}

pub(super) struct Object {
    pub(super) parent: Id,
    /// What must stay open for as long as this does.
    pub(super) bound_to: Vec<Id>,
    pub(super) is_enabled: bool,
    pub(super) role: Role,
}

pub(super) struct World(pub(super) BTreeMap<Id, Object>);

pub(super) fn world() -> MutexGuard<'static, World> {
    static WORLD: Mutex<World> = Mutex::new(World(BTreeMap::new()));
    WORLD.lock().unwrap()
}

impl World {
    /// # Safety
    /// `new` must be room for a pointer.
    pub(super) unsafe fn add<T>(
        &mut self,
        parent: *mut Fid,
        header: T,
        role: Role,
        new: *mut *mut Fid,
    ) -> c_int {
        let fid: *mut Fid = Box::into_raw(Box::new(header)).cast();
        let object =
            Object { parent: parent.addr(), bound_to: Vec::new(), is_enabled: false, role };
        self.0.insert(fid.addr(), object);
        // SAFETY: the caller vouches for it.
        unsafe { new.write(fid) };
        0
    }

    pub(super) fn get(&mut self, id: Id) -> &mut Object {
        self.0.get_mut(&id).expect("an open libfabric object")
    }
}

pub(super) fn fid() -> Fid {
    Fid { ops: &sys::Ops { size: 0, close, bind, control }, ..Fid::default() }
}

pub(super) const FABRIC: sys::FabricOps = sys::FabricOps { size: 0, domain };
const DOMAIN: sys::DomainOps = sys::DomainOps { size: 0, av_open, cq_open, endpoint };

extern "C" fn close(fid: *mut Fid) -> c_int {
    let (mut world, id) = (world(), fid.addr());
    if world.0.values().any(|other| other.parent == id || other.bound_to.contains(&id)) {
        violation("fi_close of an object that another depends on");
        return -libc::EBUSY;
    }
    if world.0.remove(&id).is_none() {
        violation("fi_close of an object that is not open");
    }
    crate::driver::count("fi_close");
    0
}

extern "C" fn bind(fid: *mut Fid, other: *mut Fid, _flags: u64) -> c_int {
    world().get(fid.addr()).bound_to.push(other.addr());
    0
}

extern "C" fn control(fid: *mut Fid, command: c_int, _argument: Pointer) -> c_int {
    assert_eq!(command, sys::ENABLE, "only FI_ENABLE is emulated");
    let mut world = world();
    let object = world.get(fid.addr());
    object.is_enabled = !object.bound_to.is_empty();
    if object.is_enabled { 0 } else { -libc::EINVAL }
}

/// Declares a function that opens a child of `parent`, from its C struct and its role.
macro_rules! opener {
    ($name:ident($attributes:ident: $type:ty) => $body:expr) => {
        unsafe extern "C" fn $name(
            parent: *mut Fid,
            attributes: *mut $type,
            new: *mut *mut Fid,
            _context: Pointer,
        ) -> c_int {
            // SAFETY: the caller passes valid attributes, and room for the result.
            unsafe {
                let $attributes = &*attributes;
                let (header, role) = $body;
                world().add(parent, header, role, new)
            }
        }
    };
}

opener!(domain(info: sys::Info) => {
    let name = CStr::from_ptr((*info.domain_attr).name).to_string_lossy().into();
    if super::CONFIG.broken_domain.as_ref() == Some(&name) {
        crate::driver::count("broken domain");
        return -libc::ENODEV;
    }
    let header = sys::Domain { fid: fid(), ops: &DOMAIN, mr: &regions::CALLS };
    (header, Role::Domain { name, device_memory: info.caps & sys::HMEM != 0 })
});

opener!(av_open(_attributes: sys::AvAttr) => {
    (sys::Av { fid: fid(), ops: &traffic::ADDRESSES }, Role::Addresses)
});

opener!(cq_open(attributes: sys::CqAttr) => {
    if attributes.wait_obj != sys::WAIT_NONE {
        return -libc::ENOSYS;
    }
    (sys::Cq { fid: fid(), ops: &traffic::COMPLETIONS }, Role::Queue(Queue::default()))
});

opener!(endpoint(_info: sys::Info) => {
    let (cm, msg, rma) = (&traffic::NAMES, &traffic::MESSAGES, &traffic::TRANSFERS);
    (sys::Endpoint { fid: fid(), ops: &super::quirks::OPTIONS, cm, msg, rma }, Role::Endpoint(Endpoint::default()))
});
