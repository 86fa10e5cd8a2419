//! How much of a GPU a launch takes. docs/performance.md has the measurements behind the numbers.

use std::num::NonZeroU32;

use super::{Scatter, TEAM};
use crate::device::Link;

/// A group of this many teams fills a compute unit.
const TEAMS_PER_UNIT: usize = 32;
/// Within a card, groups leave after microseconds, so the application's kernels get their turn.
const TEAMS_PER_BRIEF_GROUP: usize = 16;
/// There a team takes up to four tiles, which hides the wait for their entries, once this many teams
/// are left to keep every unit busy.
const TEAMS_TO_FILL_A_CARD: usize = 8192;

/// The bytes under way that keep a PCIe 5 link full. With more of them towards the host, stores
/// queue up inside the GPU, where every other kernel's loads wait behind them.
const WINDOW_FROM_HOST: usize = 576 << 10;
const WINDOW_TO_HOST: usize = 192 << 10;
/// Fewer units cannot fill a link while a model runs. Only small blocks need more.
const UNITS_FROM_HOST: usize = 6;
const UNITS_TO_HOST: usize = 4;
const MOST_UNITS_FOR_A_LINK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    /// Each runs on one compute unit.
    pub(crate) groups: u32,
    /// Of each group: whole teams.
    pub(crate) threads: u32,
    /// Whether a team waits for its tile to arrive before it stores the next, which holds the stores
    /// to the speed of the link, whatever that is.
    pub(crate) paced: bool,
    /// Whether a group keeps other kernels off its unit. That costs a prefill less, but towards the
    /// host it costs a decode more.
    pub(crate) is_solitary: bool,
}

impl Grid {
    /// `most_units` is the user's cap.
    pub(crate) fn of<L>(scatter: &Scatter<L>, link: Link, most_units: Option<NonZeroU32>) -> Self {
        let tiles = scatter.tiles as usize;
        let to_fill = |window: usize| window.div_ceil(scatter.shape.bytes.div_ceil(tiles));
        let most = MOST_UNITS_FOR_A_LINK;
        let cap = most_units.map_or(usize::MAX, |units| units.get() as usize);
        let (teams, groups) = match link {
            Link::Within => {
                let teams = tiles.div_ceil((tiles / TEAMS_TO_FILL_A_CARD).clamp(1, 4));
                (teams, teams.div_ceil(TEAMS_PER_BRIEF_GROUP).min(cap))
            }
            Link::Peer => (tiles, most.min(cap)),
            Link::FromHost | Link::ToHost => {
                let (window, fewest) = match link {
                    Link::ToHost => (WINDOW_TO_HOST, UNITS_TO_HOST),
                    _ => (WINDOW_FROM_HOST, UNITS_FROM_HOST),
                };
                let teams = to_fill(window).min(tiles);
                (teams, teams.div_ceil(TEAMS_PER_UNIT).clamp(fewest, most).min(cap))
            }
        };
        let groups = groups.min(teams);
        let threads = TEAM * teams.div_ceil(groups).min(TEAMS_PER_UNIT);
        let is_solitary = link == Link::FromHost && tiles > teams;
        let paced = link == Link::ToHost;
        Self { groups: groups as u32, threads: threads as u32, paced, is_solitary }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{Copies, Span};
    use crate::memory::{Blocks, Descriptor, Op};

    fn grid_of(len: usize, count: usize, link: Link, cap: u32) -> Grid {
        let blocks = vec![Descriptor { local: 0, remote: 0, len }; count];
        let spans = [Span { local: 0..len, remote: 0..len, blocks: Blocks::Listed(&blocks) }];
        let copies = Copies { op: Op::Write, link, spans: &spans };
        let scatter = Scatter::new(copies, |words| Ok(vec![0; words])).unwrap();
        Grid::of(&scatter, link, NonZeroU32::new(cap))
    }

    fn grid(len: usize, count: usize, link: Link, cap: u32) -> (u32, u32, bool) {
        let Grid { groups, threads, paced, .. } = grid_of(len, count, link, cap);
        (groups, threads, paced)
    }

    #[test]
    fn only_a_long_copy_from_the_host_has_its_units_to_itself() {
        for link in [Link::Within, Link::Peer, Link::FromHost, Link::ToHost] {
            assert_eq!(grid_of(16 << 10, 4096, link, 0).is_solitary, link == Link::FromHost);
            assert!(!grid_of(16 << 10, 4, link, 0).is_solitary);
        }
    }

    #[test]
    fn only_a_copy_within_a_card_takes_more_than_a_few_units() {
        assert_eq!(grid(16 << 10, 4096, Link::Within, 0), (512, 512, false));
        assert_eq!(grid(16 << 10, 4096, Link::Peer, 0), (16, 1024, false));
        assert_eq!(grid(16 << 10, 4096, Link::FromHost, 0), (6, 768, false));
        assert_eq!(grid(16 << 10, 4096, Link::ToHost, 0), (4, 384, true));
        assert_eq!(grid(1 << 10, 4096, Link::ToHost, 0), (6, 1024, true));
        assert_eq!(grid(64, 4096, Link::FromHost, 0), (16, 1024, false));
    }

    #[test]
    fn no_launch_exceeds_the_cap_or_its_work() {
        for link in [Link::Within, Link::Peer, Link::FromHost, Link::ToHost] {
            let threads = if link == Link::ToHost { 768 } else { 1024 };
            assert_eq!(grid(16 << 10, 4096, link, 2), (2, threads, link == Link::ToHost));
            assert_eq!(grid(4096, 1, link, 100), (1, 32, link == Link::ToHost));
        }
    }
}
