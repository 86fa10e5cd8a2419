//! Notifications. NIXL sends each when it finds the request complete, so one can overtake another
//! in a pipeline. They are numbered here, and put back in the order of their posts.

use std::collections::BTreeMap;
use std::{ptr, slice};

use anyhow::Result;
use lanebench_loader::call;

use super::agent::Agent;
use super::library::{Nixl, Owned};
use super::sys::NULL;

/// The options that a lane posts with.
pub(super) struct Outbox {
    nixl: &'static Nixl,
    /// Null options would repeat the request's last notification.
    silent: Owned,
    notifying: Owned,
    numbering: Numbering,
}

impl Outbox {
    pub(super) fn new(nixl: &'static Nixl, stream: usize) -> Result<Self> {
        let options = |notifies| {
            // SAFETY: the object is of the type expected.
            unsafe {
                let mut options = Owned::empty(nixl.api.nixl_capi_destroy_opt_args);
                call!(nixl, nixl_capi_create_opt_args(&mut options.raw))?;
                call!(nixl, nixl_capi_opt_args_set_has_notif(options.raw, notifies))?;
                anyhow::Ok(options)
            }
        };
        let numbering = Numbering::new(stream.try_into()?);
        Ok(Self { nixl, silent: options(false)?, notifying: options(true)?, numbering })
    }

    #[inline]
    pub(super) fn options(&mut self, notification: Option<&[u8]>) -> Result<&Owned> {
        let Some(payload) = notification else { return Ok(&self.silent) };
        let (options, message) = (&self.notifying, self.numbering.wrap(payload));
        let (data, len) = (message.as_ptr(), message.len());
        // SAFETY: the call copies the bytes.
        unsafe { call!(self.nixl, nixl_capi_opt_args_set_notif_msg(options.raw, data, len))? };
        Ok(options)
    }
}

pub(super) struct Inbox {
    map: Owned,
    ordering: Ordering,
}

impl Inbox {
    pub(super) fn new(nixl: &Nixl) -> Result<Self> {
        // SAFETY: the object is of the type expected.
        unsafe {
            let mut map = Owned::empty(nixl.api.nixl_capi_destroy_notif_map);
            call!(nixl, nixl_capi_create_notif_map(&mut map.raw))?;
            Ok(Self { map, ordering: Ordering::default() })
        }
    }

    /// Without a progress thread, this is also what serves the peers' requests.
    pub(super) fn receive(&mut self, agent: &Agent, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        let (nixl, map) = (agent.nixl, self.map.raw);
        let (mut senders, mut sender, mut count) = (0, ptr::null(), 0);
        let (mut data, mut len) = (ptr::null(), 0);
        // SAFETY: indices stay below the counts, and names and bytes live until the map is cleared.
        unsafe {
            call!(nixl, nixl_capi_get_notifs(agent.raw(), map, NULL))?;
            call!(nixl, nixl_capi_notif_map_size(map, &mut senders))?;
            for position in 0..senders {
                call!(nixl, nixl_capi_notif_map_get_agent_at(map, position, &mut sender))?;
                call!(nixl, nixl_capi_notif_map_get_notifs_size(map, sender, &mut count))?;
                for at in 0..count {
                    call!(
                        nixl,
                        nixl_capi_notif_map_get_notif(map, sender, at, &mut data, &mut len)
                    )?;
                    self.ordering.unwrap(slice::from_raw_parts(data, len), deliver);
                }
            }
            call!(nixl, nixl_capi_notif_map_clear(map))
        }
    }
}

/// Puts a stream's id and a running number before each payload.
struct Numbering {
    stream: u32,
    next: u32,
    message: Vec<u8>,
}

impl Numbering {
    fn new(stream: u32) -> Self {
        Self { stream, next: 0, message: Vec::new() }
    }

    fn wrap(&mut self, payload: &[u8]) -> &[u8] {
        self.message.clear();
        self.message.extend((u64::from(self.stream) << 32 | u64::from(self.next)).to_le_bytes());
        self.message.extend(payload);
        self.next = self.next.wrapping_add(1);
        &self.message
    }
}

#[derive(Default)]
struct Ordering {
    /// The next number, by stream.
    due: BTreeMap<u32, u32>,
    /// By stream and number.
    early: BTreeMap<(u32, u32), Vec<u8>>,
}

impl Ordering {
    /// What is garbled or repeated is passed on at once, for the checks to find.
    fn unwrap(&mut self, message: &[u8], deliver: &mut dyn FnMut(&[u8])) {
        let Some((&header, payload)) = message.split_first_chunk() else { return deliver(message) };
        let header = u64::from_le_bytes(header);
        let (stream, number) = ((header >> 32) as u32, header as u32);
        let due = self.due.entry(stream).or_default();
        match number.wrapping_sub(*due).cast_signed() {
            ..0 => deliver(payload),
            0 => {
                deliver(payload);
                *due = due.wrapping_add(1);
                while let Some(next) = self.early.remove(&(stream, *due)) {
                    deliver(&next);
                    *due = due.wrapping_add(1);
                }
            }
            1.. => {
                if let Some(repeated) = self.early.insert((stream, number), payload.into()) {
                    deliver(&repeated);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn any_order_is_restored_even_where_the_numbers_wrap(
            first in prop::sample::select(&[0, u32::MAX - 3]),
            arrivals in Just(Vec::from_iter(0..8)).prop_shuffle(),
        ) {
            let mut numbering = Numbering { next: first, ..Numbering::new(5) };
            let sent = Vec::from_iter((0..8).map(|byte| numbering.wrap(&[byte]).to_vec()));
            let mut ordering = Ordering { due: [(5, first)].into(), ..Ordering::default() };
            let mut delivered = Vec::<u8>::new();
            for index in arrivals {
                ordering.unwrap(&sent[index], &mut |payload| delivered.extend(payload));
            }
            prop_assert_eq!(delivered, Vec::from_iter(0..8));
            prop_assert!(ordering.early.is_empty());
        }
    }

    #[test]
    fn order_is_restored_in_each_stream_and_no_fault_is_hidden() {
        let mut streams = [0, 1].map(Numbering::new);
        let sent = [(0, b"a"), (0, b"b"), (0, b"c"), (1, b"X")]
            .map(|(stream, payload)| streams[stream].wrap(payload).to_vec());
        for (arrivals, expected) in
            [(&[2, 3, 1, 0][..], "Xabc"), (&[0, 2], "a"), (&[0, 1, 0], "aba"), (&[1, 1, 0], "bab")]
        {
            let (mut ordering, mut delivered) = (Ordering::default(), Vec::<u8>::new());
            for &index in arrivals {
                ordering.unwrap(&sent[index], &mut |payload| delivered.extend(payload));
            }
            assert_eq!(delivered, expected.as_bytes(), "{arrivals:?}");
        }
    }
}
