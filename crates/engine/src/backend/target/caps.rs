//! The most that peers can ask of one backend of an agent.

/// A lane has one, or over TCP one for each connection.
pub(super) const MAX_THREADS: usize = 16 << 10;

/// The bytes that one lane's unread notifications may take up. Every backend holds an honest sender
/// back long before that.
pub(super) const MAX_UNREAD: usize = 2 << 20;
