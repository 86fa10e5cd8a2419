//! Which cards and tiles a process sees, as Intel's driver decides it from the environment.

use super::Card;

/// A card, or one tile of it.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub(super) card: usize,
    pub(super) tile: Option<u8>,
    /// The position of the unit that lists it as a sub-device.
    pub(super) parent: Option<usize>,
    /// Whether it says that it is a sub-device, which under `COMBINED` needs no visible parent.
    pub(super) sub_device: bool,
}

pub(super) fn visible_units(cards: &[Card]) -> Vec<Unit> {
    let mask = std::env::var("ZE_AFFINITY_MASK").ok().filter(|mask| !mask.is_empty());
    let allows = |entry: String| mask.as_ref().is_none_or(|it| it.split(',').any(|it| it == entry));
    let whole = |card| Unit { card, tile: None, parent: None, sub_device: false };
    let tiles_of = |card: usize| {
        let count = cards[card].tiles;
        (0..count).map(move |tile| Unit { tile: (count > 1).then_some(tile), ..whole(card) })
    };

    let hierarchy = std::env::var("ZE_FLAT_DEVICE_HIERARCHY").unwrap_or_default();
    if hierarchy != "COMPOSITE" {
        let combined = hierarchy == "COMBINED";
        let tiles = (0..cards.len()).flat_map(tiles_of).enumerate();
        return (tiles.filter(|(index, _)| allows(index.to_string())))
            .map(|(_, unit)| Unit { sub_device: combined && unit.tile.is_some(), ..unit })
            .collect();
    }
    let mut units = Vec::new();
    for card in 0..cards.len() {
        let allowed = |unit: &Unit| {
            allows(card.to_string()) || allows(format!("{card}.{}", unit.tile.unwrap_or(0)))
        };
        let mut tiles: Vec<_> = tiles_of(card).filter(allowed).collect();
        // A lone tile stands for its card.
        if tiles.len() > 1 {
            for tile in &mut tiles {
                (tile.parent, tile.sub_device) = (Some(units.len()), true);
            }
            units.push(whole(card));
        }
        units.extend(tiles);
    }
    units
}
