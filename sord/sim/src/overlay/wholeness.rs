//! Whether the living nodes make one sound overlay.

use std::collections::BTreeSet;

use crate::world::World;

/// The links that a member wants.
const WANTED: usize = 7;

/// No node is short of links or has one to the dead, and every node can be reached from any other
/// over links that both ends know of.
pub(super) fn is_whole(world: &World) -> bool {
    let living = world.living();
    let mut links = vec![BTreeSet::new(); world.hosts.len()];
    for &host in &living {
        links[host] = world.neighbours(host);
        let is_short = links[host].len() < WANTED.min(living.len() - 1);
        if is_short || links[host].iter().any(|neighbour| !world.hosts[*neighbour].is_up()) {
            return false;
        }
    }
    living.first().is_none_or(|first| reachable_from(*first, &links) == living.len())
}

fn reachable_from(first: usize, links: &[BTreeSet<usize>]) -> usize {
    let (mut reached, mut frontier) = (BTreeSet::from([first]), vec![first]);
    while let Some(host) = frontier.pop() {
        let mutual = links[host].iter().filter(|neighbour| links[**neighbour].contains(&host));
        frontier.extend(mutual.filter(|neighbour| reached.insert(**neighbour)));
    }
    reached.len()
}
