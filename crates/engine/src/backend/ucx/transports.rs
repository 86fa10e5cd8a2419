//! Which transports UCX has, and which it chose for an endpoint.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::fmt::{self, Display};
use std::sync::Mutex;

use super::context::Context;
use super::endpoint::Endpoint;
use super::sys::{self, Handle};
use crate::memory::{Result, lock};

/// No version gives an endpoint more.
const MAX_LANES: usize = 64;
/// Those of them that carry messages.
const SHARED_MEMORY: [&str; 3] = ["sysv", "posix", "xpmem"];

/// Each is a transport and its device, such as `rc_mlx5/mlx5_0:1`.
pub(super) struct Transports(Vec<String>);

impl Transports {
    pub(super) fn of(endpoint: &Endpoint) -> Result<Self> {
        let (ucp, handle) = (endpoint.worker.ucp, endpoint.handle()?);
        // SAFETY: the call is the one for endpoints, and only this thread uses this one.
        let info = || unsafe { printed(ucp.api.ucp_ep_print_info, handle) };
        Ok(Self::new(query(endpoint).unwrap_or_else(|| lanes_in(&info()))))
    }

    /// All that a context's workers may be reached by.
    pub(super) fn offered_by(context: &Context) -> Self {
        // SAFETY: the call is the one for contexts.
        let info = unsafe { printed(context.ucp.api.ucp_context_print_info, context.handle) };
        Self::new(resources_in(&info))
    }

    pub(super) fn new(lanes: Vec<String>) -> Self {
        Self(without_repeats(lanes))
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|lane| lane.split('/').next())
    }

    pub(super) fn has(&self, transport: &str) -> bool {
        self.names().any(|name| name == transport)
    }

    /// Whether a NIC reads and writes memory by itself.
    pub(super) fn has_rdma(&self) -> bool {
        self.names().any(|name| matches!(name.split('_').next(), Some("rc" | "dc" | "srd")))
    }

    /// Whether TCP is all that there is for messages.
    pub(super) fn send_messages_by_tcp(&self) -> bool {
        let is_better = |name: &str| SHARED_MEMORY.contains(&name) || name.starts_with("ud_");
        self.has("tcp") && !self.has_rdma() && !self.names().any(is_better)
    }

    /// Those that leave a network namespace.
    pub(super) fn of_networks(mut self) -> Self {
        let is_network = |name: &str| matches!(name, "tcp" | "rc" | "dc" | "ud" | "srd" | "ugni");
        self.0.retain(|lane| lane.split(['/', '_']).next().is_some_and(is_network));
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all traffic wakes an armed worker. EFA's transport has no events, and arming passes
    /// over it without a word.
    pub(super) fn have_events(&self) -> bool {
        !self.has("srd")
    }

    /// For the name of a route, such as `sysv+posix`.
    pub(super) fn method(&self) -> &'static str {
        static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if self.0.is_empty() {
            return "unknown";
        }
        let (method, mut known) = (without_repeats(self.names()).join("+"), lock(&KNOWN));
        let method = known.get(&*method).copied().unwrap_or_else(|| method.leak());
        known.insert(method);
        method
    }
}

impl Display for Transports {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => formatter.write_str("transports that it does not name"),
            lanes => formatter.write_str(&lanes.join(", ")),
        }
    }
}

fn without_repeats<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// `None` from a version that does not know the question, and leaves the entries alone.
fn query(endpoint: &Endpoint) -> Option<Vec<String>> {
    let mut entries = [sys::TransportEntry::default(); MAX_LANES];
    let mut attr = sys::EpAttr {
        field_mask: sys::UCP_EP_ATTR_FIELD_TRANSPORTS,
        unused: [0; _],
        entries: entries.as_mut_ptr(),
        num_entries: MAX_LANES as u32,
        entry_size: size_of::<sys::TransportEntry>(),
    };
    // SAFETY: the call fills at most the entries that it is given.
    let status =
        unsafe { (endpoint.worker.ucp.api.ucp_ep_query)(endpoint.handle().ok()?, &mut attr) };
    // SAFETY: the names are C strings that live as long as the endpoint.
    let text = |name: *const c_char| (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let lanes = entries.iter().map_while(|entry| {
        let (transport, device) = (text(entry.transport_name)?, text(entry.device_name)?);
        Some(format!("{}/{}", transport.to_string_lossy(), device.to_string_lossy()))
    });
    Some(lanes.collect::<Vec<_>>()).filter(|lanes| status == sys::UCS_OK && !lanes.is_empty())
}

/// # Safety
/// `handle` must be live, and of the kind that `print` takes.
unsafe fn printed(print: unsafe extern "C" fn(Handle, *mut libc::FILE), handle: Handle) -> String {
    let mut text = vec![0u8; 64 << 10];
    // SAFETY: the stream writes within `text`, and is closed before that is read.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
        if !stream.is_null() {
            print(handle, stream);
            libc::fclose(stream);
        }
    }
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into()
}

/// Version 1.13 prints a line such as `#  lane[0]:  2:tcp/lo.0 md[1] -> ...` for each.
fn lanes_in(info: &str) -> Vec<String> {
    let lane = |line: &str| {
        let mut words = line.split_whitespace().skip_while(|word| !word.starts_with("lane["));
        let (_index, resource) = words.nth(1)?.split_once(':')?;
        let (resource, _path) = resource.rsplit_once('.')?;
        Some(resource.into())
    };
    info.lines().filter_map(lane).collect()
}

/// Each has a line such as `#  resource 1  :  md 1  dev 1  flags -- tcp/lo`.
fn resources_in(info: &str) -> Vec<String> {
    let lines = info.lines().filter(|line| line.split_whitespace().nth(1) == Some("resource"));
    lines.filter_map(|line| line.split_whitespace().next_back().map(String::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_are_named_once_and_rdma_is_told_from_the_rest() {
        let printed = "# peer: node:12\n\
            #   lane[0]:  7:rc_mlx5/mlx5_0:1.0 md[4]  -> md[4]/ib/sysdev[255] rma#0 am\n\
            #   lane[1]:  7:rc_mlx5/mlx5_0:1.1 md[4]  -> md[4]/ib/sysdev[255] rma_bw#0\n\
            #   lane[2]: 11:rc_mlx5/mlx5_1:1.0 md[5]  -> md[5]/ib/sysdev[255] rma_bw#1\n\
            #   lane[3]:  1:tcp/eth0.5.0 md[1]        -> md[1]/tcp/sysdev[255] keepalive\n";
        let transports = Transports::new(lanes_in(printed));
        assert_eq!(transports.to_string(), "rc_mlx5/mlx5_0:1, rc_mlx5/mlx5_1:1, tcp/eth0.5");
        assert_eq!(transports.method(), "rc_mlx5+tcp");
        assert!(transports.has_rdma());

        let emulated = Transports::new(vec!["ud_verbs/mlx5_0:1".into(), "tcp/lo".into()]);
        assert!(!emulated.has_rdma());
    }

    #[test]
    fn messages_take_tcp_where_nothing_better_carries_them() {
        for (other, by_tcp) in [
            ("cuda_ipc", true),
            ("cma", true),
            ("posix", false),
            ("dc_mlx5", false),
            ("ud_verbs", false),
        ] {
            let transports = Transports::new(vec!["tcp/lo".into(), format!("{other}/device")]);
            assert_eq!(transports.send_messages_by_tcp(), by_tcp, "{other}");
        }
    }

    #[test]
    fn a_context_with_efa_is_known_to_lack_events() {
        let tcp = "#            md 0  :  component 1  tcp \n\
            #      resource 0  :  md 0  dev 0  flags -- tcp/lo\n";
        let efa = "#      resource 1  :  md 1  dev 1  flags -- srd/rdmap16s27:1\n";
        assert_eq!(resources_in(tcp), ["tcp/lo"]);
        assert!(Transports::new(resources_in(tcp)).have_events());
        assert!(!Transports::new(resources_in(&[tcp, efa].concat())).have_events());
    }
}
