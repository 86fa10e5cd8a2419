//! Graphs, which are recorded from the kernel launches on one stream.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Arc, Mutex};

use super::ptx::Launch;
use crate::gpu::{Handle, Out, Outcome, c_functions, misuse};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// Under the handle of its stream.
    Recording,
    Recorded,
    Instance,
}

type Launches = Vec<Arc<Launch>>;

static GRAPHS: Mutex<BTreeMap<(Stage, Handle), Launches>> = Mutex::new(BTreeMap::new());

/// Gives the launch back unless the stream is being recorded.
pub(super) fn record(stream: Handle, launch: Launch) -> Option<Launch> {
    match GRAPHS.lock().unwrap().get_mut(&(Stage::Recording, stream)) {
        Some(launches) => launches.push(Arc::new(launch)),
        None => return Some(launch),
    }
    None
}

fn put(stage: Stage, handle: Handle, launches: Launches) {
    GRAPHS.lock().unwrap().insert((stage, handle), launches);
}

fn get(stage: Stage, handle: Handle) -> Outcome<Launches> {
    match GRAPHS.lock().unwrap().get(&(stage, handle)) {
        Some(launches) => Ok(launches.clone()),
        None => misuse!(InvalidHandle, "{handle:#x} is not a graph of that kind"),
    }
}

fn take(stage: Stage, handle: Handle) -> Outcome<Launches> {
    let launches = GRAPHS.lock().unwrap().remove(&(stage, handle));
    match launches {
        Some(launches) => Ok(launches),
        None => misuse!(InvalidHandle, "{handle:#x} is not a graph of that kind"),
    }
}

c_functions! {
    fn cuStreamBeginCapture_v2(gpu, stream: Handle, mode: c_uint) {
        const GLOBAL: c_uint = 0;
        gpu.card_of_stream(stream)?;
        if mode == GLOBAL {
            misuse!(InvalidValue, "the capture would forbid calls on the application's other threads");
        }
        put(Stage::Recording, stream, Vec::new());
        Ok(())
    }

    fn cuStreamEndCapture(gpu, stream: Handle, graph: Out<Handle>) {
        let handle = gpu.new_handle();
        put(Stage::Recorded, handle, take(Stage::Recording, stream)?);
        graph.set(handle)
    }

    fn cuGraphInstantiateWithFlags(gpu, instance: Out<Handle>, graph: Handle, _flags: u64) {
        gpu.current()?;
        let handle = gpu.new_handle();
        put(Stage::Instance, handle, get(Stage::Recorded, graph)?);
        instance.set(handle)
    }

    fn cuGraphLaunch(gpu, instance: Handle, stream: Handle) {
        gpu.current()?;
        let launches = get(Stage::Instance, instance)?;
        gpu.enqueue(stream, Box::new(move |gpu, card| launches.iter().try_for_each(|it| it.run(gpu, card))))
    }

    fn cuGraphDestroy(_, graph: Handle) {
        take(Stage::Recorded, graph).map(drop)
    }

    fn cuGraphExecDestroy(_, instance: Handle) {
        take(Stage::Instance, instance).map(drop)
    }
}
