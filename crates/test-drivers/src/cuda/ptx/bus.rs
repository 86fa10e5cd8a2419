//! A running kernel's view of memory. Every access is checked.

use crate::gpu::{Gpu, Halt, Window};

pub(super) struct Bus<'a> {
    gpu: &'a Gpu,
    card: usize,
    /// The windows of the last load and the last store, which nearly always serve the next.
    recent: [Window; 2],
    reached_peer: bool,
    published: bool,
}

impl<'a> Bus<'a> {
    pub(super) fn new(gpu: &'a Gpu, card: usize) -> Self {
        let recent = Default::default();
        Self { gpu, card, recent, reached_peer: false, published: false }
    }

    /// From now on the host takes the kernel for finished.
    pub(super) fn publish(&mut self) {
        self.published = true;
        self.recent = Default::default();
    }

    /// Where to load or store `len` bytes, a power of two, and bits to flip in the first word.
    #[inline]
    pub(super) fn locate(
        &mut self,
        address: u64,
        len: usize,
        store: bool,
    ) -> Result<(*mut u8, u64), Halt> {
        let address = address as usize;
        match self.recent[usize::from(store)].bytes(address, len) {
            Some(bytes) if address & (len - 1) == 0 => Ok((bytes, 0)),
            _ => self.locate_afresh(address, len, store),
        }
    }

    #[cold]
    fn locate_afresh(
        &mut self,
        address: usize,
        len: usize,
        store: bool,
    ) -> Result<(*mut u8, u64), Halt> {
        if !address.is_multiple_of(len) {
            return Err(
                format!("a kernel's access to {len} bytes at {address:#x} is misaligned").into()
            );
        }
        if self.published {
            return Err(format!("a kernel accessed {address:#x} after it raised its flag").into());
        }
        let window = self.gpu.window(self.card, address, len)?;
        let mut corrupt = false;
        if let Some(peer) = window.card.filter(|&card| card != self.card && !self.reached_peer) {
            self.reached_peer = true;
            let (from, to) = if store { (self.card, peer) } else { (peer, self.card) };
            corrupt = Halt::on_peer_copy(from, to)?;
        }
        self.recent[usize::from(store)] = window;
        let bytes = window.bytes(address, len).expect("the window was chosen for this range");
        Ok((bytes, if corrupt { 0xff } else { 0 }))
    }
}
