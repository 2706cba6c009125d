//! Seeded properties of the parsers and of the estimate.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use sord_profiles::{
    Bytes, Confidence, Cores, Estimate, Facts, Human, Inventory, Label, Money, Requirement, Window,
    parse_deadline, parse_duration,
};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn no_text_makes_a_parser_panic(text in "[0-9:. dhmsTZGiB%=<>!é+-]{0,24}|\\PC{0,24}") {
        let now = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let errors = [
            parse_duration(&text).err().map(|error| error.to_string()),
            parse_deadline(&text, &now).err().map(|error| error.to_string()),
            text.parse::<Bytes>().err().map(|error| error.to_string()),
            text.parse::<Cores>().err().map(|error| error.to_string()),
            text.parse::<Confidence>().err().map(|error| error.to_string()),
            text.parse::<Label>().err().map(|error| error.to_string()),
            text.parse::<Money>().err().map(|error| error.to_string()),
            text.parse::<Window>().err().map(|error| error.to_string()),
        ];
        prop_assert!(errors.iter().flatten().all(|message| message.contains('`')));
    }

    #[test]
    fn a_shown_size_can_be_asked_for(bytes in 0..1_u64 << 55) {
        let read: Bytes = Bytes(bytes).to_string().parse()?;
        prop_assert!(read.0 <= bytes && read.0 as f64 >= bytes as f64 * 0.9);
    }

    #[test]
    fn a_shown_duration_reads_back(seconds in 0.01..1e7_f64) {
        let read = parse_duration(&Human::seconds(seconds).to_string())?;
        prop_assert!((read.as_secs_f64() / seconds - 1.0).abs() < 0.06);
    }

    #[test]
    fn a_requirement_and_its_negation_never_agree(
        key in "arch|os|node|kernel|cores|memory|program|library|share|site",
        value in "x86_64|debian|a|6\\.1|2|8GiB|/data",
    ) {
        let facts = Facts::reference("a".parse()?, "id".into(), 2);
        let met = |sign: &str| {
            let requirement: Requirement = format!(" {key} {sign} {value} ").parse().ok()?;
            assert_eq!(requirement.to_string().parse().as_ref(), Ok(&requirement));
            Some(requirement.unmet_by(&facts, &Inventory::default()).is_none())
        };
        let unknowable = key == "program" && value == "/data";
        prop_assert!(unknowable || met("=") == met("!=").map(|met| !met));
    }

    #[test]
    fn quantiles_and_probabilities_are_inverses(
        declared in 0.01..1e6_f64,
        progress in 0.0..20.0_f64,
        probability in 0.01..0.999_f64,
    ) {
        let estimate = Estimate::declared(Duration::from_secs_f64(declared));
        let remaining = estimate.runtime.after(declared * progress);
        prop_assert!(estimate.is_sound() && remaining.moments().mean > 0.0);
        prop_assert!((remaining.within(remaining.quantile(probability)) - probability).abs() < 1e-6);
    }
}
