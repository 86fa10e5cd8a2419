//! The control channel: authenticated, framed messages between two agents.

mod channel;
mod directory;
mod frame;
mod handshake;
mod message;
mod socket;
pub(super) mod tcp;

pub(super) use channel::{Channel, Pending};
pub(super) use frame::FrameReader;
pub(super) use handshake::{Challenge, Key, introduce};
pub(super) use message::{ClientId, Message, Purpose, Request, StageOrder};
pub(super) use socket::{Address, Listener, Listeners, Socket};
