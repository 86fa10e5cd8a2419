//! `lanebench overhead`: the timed loop over requests that move nothing.

use std::time::Duration;

use anyhow::Result;
use lanebench_engine::{Descriptor, Op};

use crate::measure::{Course, Job, Length, Watchdog, drive, interval};
use crate::plan::Plan;
use crate::report::Output;
use crate::settings::{OutputOptions, Settings};
use crate::worker::Poster;
use crate::workload::{Requests, Ring};

/// Completes on the first poll, which is the longer way through the loop.
struct Idle;

impl Poster for Idle {
    fn prepare(&mut self, _slot: usize, _op: Op, _descriptors: &[Descriptor]) -> Result<()> {
        Ok(())
    }

    fn post(&mut self, _slot: usize, _notification: Option<&[u8]>) -> Result<bool> {
        Ok(false)
    }

    fn poll(&mut self, _slot: usize) -> Result<bool> {
        Ok(true)
    }
}

pub(super) fn print() -> Result<()> {
    let job = Job::plain(Op::Write, Requests::Listed(vec![Vec::new(); 1024]));
    let ring =
        Ring::new(&job.requests, &Plan::new(Settings::parse("")?.workload(), None).streams[0]);
    let length = Length { requests: 1, time: Duration::from_millis(200), ..Length::default() };
    let watch = Watchdog::default().watch("the loop", Duration::MAX);
    // Hidden from the optimiser, which sees no further into a real lane.
    let idle: &mut dyn Poster = &mut Idle;
    let mut course = Course::plain(0, length, &job, &ring);
    let tally = drive(std::hint::black_box(idle), &ring, &job, &mut course, &watch)?;
    let nanoseconds = interval([&tally]) * 1e9 / tally.requests as f64;
    Output::open(&OutputOptions::default())?.print(&format!("{nanoseconds:.1}\n"))
}
