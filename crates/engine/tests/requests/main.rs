//! Requests over many regions, in the memory of a serving process.

mod application;
mod callers_memory;
mod containers;
mod routes;

use std::time::Duration;

use lanebench_engine::{
    Agent, Buffer, Descriptor, Lane, LaneOptions, Location, Op, PageRow, Pages, Part, Region,
    RemotePages, RemoteRegion, Route, Transfer,
};

const PATIENCE: Duration = Duration::from_secs(60);
const PAGE: usize = 4096;

fn gpu(index: usize) -> Location {
    Location::Device(format!("cuda:{index}").parse().unwrap())
}

/// An agent with a region for each layer. Regions drop first.
struct Cache {
    layers: Vec<Region>,
    agent: Agent,
}

impl Cache {
    fn of(buffers: impl IntoIterator<Item = Buffer>) -> Self {
        let agent = Agent::new("a cache").unwrap();
        let register = |buffer: Buffer| {
            buffer.fill(0, buffer.size(), 0).unwrap();
            agent.register(&buffer).unwrap()
        };
        Self { layers: buffers.into_iter().map(register).collect(), agent }
    }

    fn at(locations: &[Location], pages: usize) -> Self {
        Self::of(locations.iter().map(|&at| Buffer::allocate(at, pages * PAGE).unwrap()))
    }

    fn offer(self) -> (Vec<u8>, Self) {
        (self.agent.metadata(), self)
    }

    fn link(&self, metadata: &[u8], choose: impl FnOnce(&mut LaneOptions)) -> Link<'_> {
        let (peer, mut options) = (self.agent.connect(metadata).unwrap(), LaneOptions::default());
        choose(&mut options);
        let remote = peer.region_ids().iter().map(|&id| peer.region(id).unwrap()).collect();
        Link { lane: peer.lane_with(&options).unwrap(), remote, local: &self.layers }
    }
}

struct Link<'a> {
    lane: Lane,
    remote: Vec<RemoteRegion>,
    local: &'a [Region],
}

impl Link<'_> {
    fn pages(&self) -> (Pages, RemotePages) {
        let row = |size| PageRow { offset: 0, len: PAGE, stride: PAGE, count: size / PAGE };
        let local = Pages::new(self.local.iter().map(|it| (it, row(it.buffer().size()))));
        let remote = RemotePages::new(self.remote.iter().map(|it| (it, row(it.size()))));
        (local.unwrap(), remote.unwrap())
    }

    fn run(&mut self, transfer: &Transfer) {
        let ticket = self.lane.post(transfer).unwrap();
        self.lane.wait(ticket, PATIENCE).unwrap();
    }

    /// Writes pages by index, and reads them back one pair of regions at a time, so that the two
    /// ways cannot share a mistake. Page `n` of each layer goes to the other end of the same layer.
    fn write_and_check(&mut self, picked: &[usize]) -> Route {
        let (local, remote) = self.pages();
        let each = local.count() / self.local.len();
        let all = || {
            (0..self.local.len()).flat_map(|layer| picked.iter().map(move |&page| (layer, page)))
        };
        let bytes = |layer: usize, page: usize| -> Vec<u8> {
            (0..PAGE).map(|at| (at % 251 + 7 * layer + 31 * page) as u8).collect()
        };
        all().for_each(|(layer, page)| {
            self.local[layer].buffer().write(page * PAGE, &bytes(layer, page)).unwrap()
        });
        let (ours, theirs): (Vec<_>, Vec<_>) = all()
            .map(|(layer, page)| {
                ((layer * each + page) as u32, ((layer + 1) * each - 1 - page) as u32)
            })
            .collect();
        let write = self.lane.prepare_pages(Op::Write, &local, &ours, &remote, &theirs).unwrap();
        self.run(&write);

        let back = |&page: &usize| Descriptor {
            local: page * PAGE,
            remote: (each - 1 - page) * PAGE,
            len: PAGE,
        };
        let descriptors = &picked.iter().map(back).collect::<Vec<_>>();
        for layer in 0..self.local.len() {
            let local = &self.local[layer];
            picked.iter().for_each(|page| local.buffer().fill(page * PAGE, PAGE, 0).unwrap());
            let part = Part { local, remote: &self.remote[layer], descriptors };
            let read = self.lane.prepare_parts(Op::Read, &[part]).unwrap();
            self.run(&read);
            for &page in picked {
                let mut arrived = vec![0; PAGE];
                local.buffer().read(page * PAGE, &mut arrived).unwrap();
                assert!(
                    arrived == bytes(layer, page),
                    "layer {layer}, page {page}, by {:?}",
                    write.route()
                );
            }
        }
        write.route()
    }
}
