//! A key that stays in etcd for as long as this process waits, whatever pauses meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::etcd::{Etcd, Held, Lease};

/// It outlasts a pause, during which another process would otherwise become a second rank 0.
const LEASE_TIME: Duration = Duration::from_secs(180);
const RENEWAL: Duration = Duration::from_secs(1);
/// A key whose lease has not been renewed for this long is that of a killed or frozen process.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_secs(5);

/// The key goes when this is dropped.
pub(super) struct Posting(Arc<Shared>);

struct Shared {
    etcd: Etcd,
    key: String,
    value: Vec<u8>,
    /// `None` once the posting is withdrawn.
    lease: Mutex<Option<Lease>>,
    is_replaced: AtomicBool,
}

impl Posting {
    /// Creates the key, or returns what it holds already.
    pub(super) fn create(etcd: &Etcd, key: &str, value: Vec<u8>) -> Result<Result<Self, Held>> {
        let lease = etcd.grant(LEASE_TIME)?;
        let posting = Self(Arc::new(Shared {
            etcd: etcd.impatient(),
            key: key.into(),
            value,
            lease: Mutex::new(Some(lease.clone())),
            is_replaced: false.into(),
        }));
        if let Some(held) = etcd.create(key, &posting.0.value, &lease)? {
            return Ok(Err(held));
        }
        let shared = Arc::downgrade(&posting.0);
        thread::Builder::new().name("lease".into()).spawn(move || keep(&shared))?;
        Ok(Ok(posting))
    }

    pub(super) fn check_is_ours(&self) -> Result<()> {
        ensure!(
            !self.0.is_replaced.load(Ordering::Relaxed),
            "another process has become rank 0 in etcd's key {:?}, as this one was out of reach for \
             longer than --timeout; start this one again",
            self.0.key
        );
        Ok(())
    }
}

fn keep(posting: &Weak<Shared>) {
    loop {
        thread::sleep(RENEWAL);
        let Some(posting) = posting.upgrade() else { return };
        // etcd may be back for the next try.
        let _ = posting.renew();
    }
}

impl Shared {
    /// Publishes the key again if it has gone.
    fn renew(&self) -> Result<()> {
        let mut lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(lease) = lease.as_mut() else { return Ok(()) };
        if !self.etcd.renew(lease)? {
            *lease = self.etcd.grant(LEASE_TIME)?;
        }
        let held = self.etcd.create(&self.key, &self.value, lease)?;
        self.is_replaced.store(held.is_some_and(|it| it.value != self.value), Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Posting {
    fn drop(&mut self) {
        let lease = self.0.lease.lock().unwrap_or_else(PoisonError::into_inner).take();
        lease.iter().for_each(|lease| self.0.etcd.revoke(lease));
    }
}
