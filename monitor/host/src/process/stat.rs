//! The one line of `/proc/PID/stat`.

use std::time::Duration;

use rustix::param::{clock_ticks_per_second, page_size};
use sord_profiles::Bytes;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Stat {
    pub(super) state: u8,
    /// The memory that its page faults add up to.
    pub(super) touched: Bytes,
    /// Of the children that it has waited for.
    pub(super) children_cpu: Duration,
    pub(super) threads: u32,
    pub(super) started: u64,
    /// With mapped files.
    pub(super) resident: Bytes,
    /// Where its code and its stack lie, which changes when it runs another program.
    pub(super) layout: [u64; 3],
}

impl Stat {
    /// Fields are numbered as in proc_pid_stat(5). The second, a name, may hold anything.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let rest = &line.as_bytes()[line.rfind(')')? + 1..];
        let mut words = rest.split(|byte| *byte == b' ');
        let mut at = 1;
        let mut word = |field: usize| words.nth(field - std::mem::replace(&mut at, field) - 1);
        let state = *word(3)?.first()?;
        let mut number = |field| str::from_utf8(word(field)?).ok()?.parse::<u64>().ok();
        let pages = |count: u64| Bytes(count.saturating_mul(page_size() as u64));
        let ticks = |count: u64| Duration::from_secs(count) / clock_ticks_per_second() as u32;
        Some(Self {
            state,
            touched: pages(number(10)?),
            children_cpu: ticks(number(16)?.saturating_add(number(17)?)),
            threads: number(20)? as u32,
            started: number(22)?,
            resident: pages(number(24)?),
            layout: [number(26)?, number(27)?, number(28)?],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(100)
        })]

        #[test]
        fn no_name_can_pass_for_a_field(name in "[ ()RZ0-9\né]{0,15}", cut in 0..60_usize) {
            let fields: String = (4..=52).map(|field| format!(" {field}")).collect();
            let stat = Stat::parse(&format!("1 ({name}) S{fields}\n")).unwrap();
            prop_assert_eq!((stat.state, stat.threads, stat.started), (b'S', 20, 22));
            prop_assert_eq!(stat.layout, [26, 27, 28]);
            prop_assert_eq!(Stat::parse(&format!("1 ({name}) S{}", &fields[..cut])), None);
        }
    }
}
