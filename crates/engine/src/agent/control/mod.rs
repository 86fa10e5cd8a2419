//! The control channel: authenticated, framed messages between two agents.

mod channel;
mod frame;
mod handshake;
mod message;
mod socket;

pub(super) use channel::{Channel, Pending, Waker};
pub(super) use frame::FrameReader;
pub(super) use handshake::{Challenge, Key, introduce, random};
pub(super) use message::{Message, Request, StageOrder};
pub(super) use socket::{Address, Listener};
