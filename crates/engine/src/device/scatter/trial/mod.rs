//! Lets the machine choose between the kernel and the copy engines, where nobody has measured them.
//!
//! Both copy the same blocks in scratch memory, and must deliver the same bytes. A trial crosses a
//! link only for a lane that reads across it: nothing may be written to a peer's buffer, and some
//! links carry writes but fail at reads.

mod course;

use std::sync::{Arc, Mutex};

use self::course::{BLOCK, Course, LONG, MANY, Runner, SHORT};
use crate::device::{Buffer, Copies, CopyOptions, GpuCopy, Link, WeakBuffer};
use crate::memory::{Location, Op, Result, Uuid, lock};

/// The engines leave the compute units to the application, so they win a close race.
const MARGIN: f64 = 1.1;
/// What a link that was not crossed is taken to carry in a second, either way. On a slower one the
/// kernel then takes some transfers that the engines could move as fast.
const FASTEST_LINK: f64 = 400e9;

/// A GPU, how it copies, and the GPU across the link, if one is crossed.
type Kind = (Location, CopyOptions, Option<Uuid>);

/// A process holds each kind of trial once, and one at a time.
static HELD: Mutex<Vec<(Kind, Arc<Verdict>)>> = Mutex::new(Vec::new());

/// What one queue knows from trials. It crosses at most one link to another GPU.
pub(crate) struct Trials {
    gpu: Location,
    options: CopyOptions,
    /// From the GPU's own memory.
    within: Option<Arc<Verdict>>,
    /// The latest buffer across the link that suits a trial, and the verdict on reading there.
    peers: Option<WeakBuffer>,
    across: Option<Arc<Verdict>>,
}

struct Verdict {
    /// The kernel's and the engines'. `None` if the kernel is never to be used.
    costs: Option<(Costs, Costs)>,
    reason: String,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Costs {
    first_block: f64,
    per_block: f64,
    /// Beyond the first [`BLOCK`] bytes of each block.
    per_byte: f64,
}

impl Costs {
    fn of(self, count: usize, bytes: usize) -> f64 {
        let further_bytes = bytes.saturating_sub(count * BLOCK) as f64;
        self.first_block + (count as f64 - 1.0) * self.per_block + further_bytes * self.per_byte
    }
}

impl Trials {
    pub(crate) fn new(gpu: Location, options: CopyOptions) -> Self {
        Self { gpu, options, within: None, peers: None, across: None }
    }

    /// Readies the choice for copies to and from `remote`, and says how it will fall. Fails only
    /// if the engines do.
    pub(crate) fn hold(&mut self, link: Link, remote: &Buffer) -> Result<Option<String>> {
        let CopyOptions { gpu_copy, gpu_engines, .. } = self.options;
        let is_open = gpu_copy == GpuCopy::Auto && gpu_engines.is_empty();
        match link {
            Link::Within if is_open => {}
            Link::Peer if is_open => {
                self.across = earlier(&lock(&HELD), self.kind(Some(remote)));
                // A small buffer would say little about long copies.
                if remote.size() >= SHORT {
                    self.peers = Some(remote.downgrade());
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(self.within.insert(self.verdict(None)?).reason.clone()))
    }

    /// Whether `copies` go to a kernel that is used only on request or after a trial.
    pub(crate) fn choose_kernel(&mut self, copies: Copies<'_>) -> Result<bool> {
        let is_asked_for = self.options.gpu_copy == GpuCopy::Kernel;
        Ok(copies.count() > 0 && (is_asked_for || self.favour_kernel(copies)? == Some(true)))
    }

    /// `None` if there has been no trial for such copies.
    pub(crate) fn favour_kernel(&mut self, copies: Copies<'_>) -> Result<Option<bool>> {
        let Some(within) = self.within.as_ref().map(|verdict| verdict.costs) else {
            return Ok(None);
        };
        let at_link_speed = |costs| Costs { per_byte: 1.0 / FASTEST_LINK, ..costs };
        let uncrossed =
            within.map(|(kernel, engines)| (at_link_speed(kernel), at_link_speed(engines)));
        let costs = match copies.link {
            Link::Peer if within.is_some() => {
                self.across(copies.op)?.map_or(uncrossed, |verdict| verdict.costs)
            }
            Link::Peer => None,
            Link::Within => within,
            Link::FromHost | Link::ToHost => return Ok(None),
        };
        let bytes = || copies.iter().map(|block| block.len).sum();
        Ok(Some(costs.is_some_and(|costs| kernel_wins(costs, copies.count(), bytes()))))
    }

    /// Why the engines take all copies over `link`, if only a trial across it has shown that.
    pub(crate) fn objection(&self, link: Link) -> Option<&str> {
        let across = self.across.as_deref().filter(|_| link == Link::Peer)?;
        across.costs.is_none().then_some(&across.reason)
    }

    /// Only a read holds this trial, but its verdict then binds writes too.
    fn across(&mut self, op: Op) -> Result<Option<&Verdict>> {
        let peers = self.peers.take_if(|_| op == Op::Read).and_then(|peers| peers.upgrade());
        if let Some(peers) = peers.filter(|_| self.across.is_none()) {
            self.across = Some(self.verdict(Some(&peers))?);
        }
        Ok(self.across.as_deref())
    }

    fn kind(&self, peers: Option<&Buffer>) -> Kind {
        (self.gpu, self.options, peers.map(|peers| peers.info().uuid))
    }

    fn verdict(&self, peers: Option<&Buffer>) -> Result<Arc<Verdict>> {
        let (kind, mut held) = (self.kind(peers), lock(&HELD));
        if let Some(verdict) = earlier(&held, kind) {
            return Ok(verdict);
        }
        let verdict = Arc::new(judge(self.gpu, self.options, peers)?);
        tracing::info!(device = %self.gpu, across_a_link = peers.is_some(), "{}", verdict.reason);
        held.push((kind, verdict.clone()));
        Ok(verdict)
    }
}

fn earlier(held: &[(Kind, Arc<Verdict>)], kind: Kind) -> Option<Arc<Verdict>> {
    held.iter().find(|(known, _)| *known == kind).map(|(_, verdict)| verdict.clone())
}

fn kernel_wins((kernel, engines): (Costs, Costs), count: usize, bytes: usize) -> bool {
    kernel.of(count, bytes) * MARGIN < engines.of(count, bytes)
}

fn judge(gpu: Location, options: CopyOptions, peers: Option<&Buffer>) -> Result<Verdict> {
    let engines_because = |why| Verdict { costs: None, reason: format!("the engines copy, {why}") };
    let after_failure = |failure| engines_because(format!("because the kernel failed: {failure}"));
    let Ok(short) = Course::new(gpu, peers, SHORT) else {
        return Ok(engines_because("for want of memory for a trial of the kernel".into()));
    };
    let runner = |gpu_copy| short.bridge.device.queue(CopyOptions { gpu_copy, ..options });
    let mut engines = Runner(Some(runner(GpuCopy::Engine)?));
    let (before, mut engine_costs) = (short.delivery(&mut engines)?, short.costs(&mut engines)?);
    let tried = runner(GpuCopy::Kernel).and_then(|queue| {
        let mut kernel = Runner(Some(queue));
        Ok((short.delivery(&mut kernel)?, short.costs(&mut kernel)?, kernel))
    });
    let (delivered, mut kernel_costs, mut kernel) = match tried {
        Ok(tried) => tried,
        Err(failure) => return Ok(after_failure(failure)),
    };
    // The peer may be changing its bytes meanwhile.
    let is_wrong = |((got, before), after)| got != before && before == after;
    if delivered != before
        && delivered.iter().zip(&before).zip(&short.delivery(&mut engines)?).any(is_wrong)
    {
        return Ok(engines_because("because the kernel delivered wrong bytes in a trial".into()));
    }
    // Many small blocks are the kernel's best case.
    if !kernel_wins((kernel_costs, engine_costs), MANY, MANY * BLOCK) {
        return Ok(engines_because("having beaten the kernel in a trial".into()));
    }
    if let Ok(long) = Course::new(gpu, peers, LONG) {
        engine_costs.per_byte = long.per_byte(&mut engines, engine_costs)?;
        kernel_costs.per_byte = match long.per_byte(&mut kernel, kernel_costs) {
            Ok(per_byte) => per_byte,
            Err(failure) => return Ok(after_failure(failure)),
        };
    }
    let reason = "the kernel or the engines copy, whichever a trial found faster for such blocks";
    Ok(Verdict { costs: Some((kernel_costs, engine_costs)), reason: reason.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_takes_small_blocks_and_faster_engines_the_rest() {
        let kernel = Costs { first_block: 10e-6, per_block: 0.1e-6, per_byte: 1.0 / 40e9 };
        let engines = Costs { first_block: 6e-6, per_block: 2e-6, per_byte: 1.0 / 50e9 };
        let wins = |count, len| kernel_wins((kernel, engines), count, count * len);
        assert!(wins(4096, 64) && wins(8, 4096) && wins(256, 128 << 10));
        assert!(!wins(1, 64) && !wins(3, 4096) && !wins(256, 512 << 10) && !wins(1, 1 << 30));
    }
}
