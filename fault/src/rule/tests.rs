//! Rules that parse, mistakes that do not, and the reference page's agreement with both.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::{Direction, PacketField};

const REFERENCE: &str = include_str!("../../../docs/rules.md");

/// The lines of the reference's code blocks marked `language`, each with its ` # ` comment.
fn examples(language: &str) -> Vec<(&'static str, &'static str)> {
    let blocks = REFERENCE.split("```").skip(1).step_by(2);
    let bodies = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    let lines = bodies.flat_map(str::lines);
    lines
        .map(|line| line.split_once(" # ").unwrap_or((line, "")))
        .collect()
}

fn parse(line: &str) -> Rule {
    line.parse()
        .unwrap_or_else(|error| panic!("{line}: {error}"))
}

#[test]
fn every_example_parses_and_its_text_parses_back() {
    for (line, _) in examples("rule") {
        let rule = parse(line);
        assert_eq!(parse(&rule.to_string()), rule);
    }
}

#[test]
fn every_action_has_an_example() {
    let shown: Vec<_> = examples("rule")
        .iter()
        .map(|(line, _)| parse(line).action())
        .collect();
    for action in Action::ALL {
        assert!(shown.contains(&action), "{action}");
    }
}

#[test]
fn every_match_and_field_is_in_the_reference() {
    for word in PacketField::all()
        .map(PacketField::name)
        .chain(Match::ALL.map(Match::name))
    {
        assert!(REFERENCE.contains(&format!("`{word}`")), "{word}");
    }
}

#[test]
fn the_reference_quotes_refusals_exactly() {
    let refused = examples("refused");
    assert!(refused.len() >= 3);
    for (line, message) in refused {
        assert_eq!(line.parse::<Rule>().unwrap_err().to_string(), message);
    }
}

#[test]
fn an_error_gives_the_span_and_the_cause_of_a_mistake() {
    for (line, culprit, words) in [
        ("", "", "`action` is missing"),
        ("dorp rc", "dorp", "did you mean `drop`"),
        ("drop req", "req", "did you mean `cm.req`"),
        ("drop rc uc", "uc", "expected key=value"),
        ("drop count=1 rc", "rc", "expected key=value"),
        ("drop rc count=1 count=2", "count", "twice"),
        ("drop rc count=0", "0", "1 or more"),
        ("drop rc count=", "count", "no value"),
        ("drop rc chance=0.5", "0.5", "not a percentage"),
        ("drop rc chance=NaN%", "NaN%", "not between"),
        ("drop rc for=1s", "for", "did you mean `until`"),
        ("drop rc Cuont=1", "Cuont", "did you mean `count`"),
        ("drop rc count=1 COUNT=2", "COUNT", "twice"),
        ("drop rc count=1 s", "1 s", "whole number"),
        ("drop rc count=1 000", "000", "with no spaces"),
        ("drop rc chance=0,5 %", "0,5 %", "not a percentage"),
        ("throttle rate=10 MB/s", "10 MB/s", "rate in bits"),
        ("drop rc packet=0", "0", "from 1"),
        ("drop rc round=3..2", "3..2", "empty"),
        ("drop rc after=5s until=2s", "2s", "later than `after`"),
        ("drop rc min-size=9 max-size=8", "8", "no packet fits"),
        ("drop rc from=192.0.2.1 to=::1", "::1", "both be IPv4"),
        ("drop rc burst=8", "burst", "chance=2%"),
        ("drop rc chance=90% burst=2", "90%", "raise `burst`"),
        ("drop rc name=a;b", "a;b", "cannot be a name"),
        ("drop arp dest-qp=1", "dest-qp", "cannot apply"),
        ("drop arp per=connection", "connection", "cannot apply"),
        ("drop verb.create-qp", "verb.create-qp", "only `fail`"),
        ("delay rc", "delay", "`by` is missing"),
        ("delay rc by=1ms jitter=2ms", "2ms", "cannot exceed"),
        ("delay rc by=9999years", "9999years", "too long"),
        ("throttle rate=10MB/s", "10MB/s", "rate in bits"),
        ("rnr rc.read", "rc.read", "applies to rc.send, rc.write"),
        ("rnr timer=12", "12", "`code:12`"),
        ("rnr timer=5s", "5s", "longest code"),
        ("mra service-timeout=code:32", "code:32", "0 to 31"),
        ("set cm.rep", "set", "rnr-retry-count"),
        ("set cm.req retry-count=8", "8", "0 to 7"),
        ("set cm.req retry-cuont=1", "retry-cuont", "`retry-count`"),
        ("drop rc between=a", "a", "two different sides"),
        ("drop rc from=i", "i", "or a side"),
        ("link-down nic=0", "0", "1 is rxe0"),
        ("drop arp dscp=4", "dscp", "cannot apply"),
        ("raise event=mtu-change", "raise", "`mtu` is missing"),
        ("raise event=crash nic=2", "nic", "a whole host"),
        ("raise event=qp-fatal for=1s", "for", "cannot be undone"),
        ("raise event=crash hold=true", "hold", "needs a packet"),
        ("set cm.rep private-data=030", "030", "two digits"),
        ("set cm.rep private-data=0x", "0x", "two digits"),
        ("set cm.rep private-data=+1", "+1", "two digits"),
        (
            "set cm.req private-data=0300 offset=91",
            "0300",
            "at most 92",
        ),
        ("set rc private-data=00", "private-data", "applies to cm"),
        ("set cm.rep offset=8", "offset", "needs `private-data`"),
        ("reboot rc side=b", "side", "raise event=reboot"),
        ("stall skip=3", "skip", "needs a match"),
        ("stall count=3", "count", "every=10s"),
        ("flap down=1us up=1us", "1us", "1ms or more"),
    ] {
        let error = line.parse::<Rule>().expect_err(line);
        assert!(error.to_string().contains(words), "{line}: {error}");
        assert_eq!(&line[error.span()], culprit, "{line}");
    }
}

#[test]
fn case_and_spacing_do_not_change_a_rule() {
    for (typed, plain) in [
        (
            "DROP RC.Send Chance=5 % DIR=In",
            "drop rc.send chance=5% dir=in",
        ),
        ("\u{feff}delay rc by=5\u{a0}MS\r\n", "delay rc by=5ms"),
        ("stall for=1M", "stall for=1m"),
        ("throttle rate=10 Mb/s", "throttle rate=10Mb/s"),
        ("rnr timer=CODE:0X1F", "rnr timer=code:0x1f"),
        (
            "fail Verb.Reg-MR errno=enomem",
            "fail verb.reg-mr errno=ENOMEM",
        ),
    ] {
        assert_eq!(parse(typed), parse(plain));
    }
    assert_eq!(parse("drop NAME=Lost").name(), "Lost");
    for (action, key, value) in [("Drop", "CHANCE", "5 %"), ("throttle", "rate", " 1 Gb/s")] {
        let table = Rule::from_pairs([("Action", action), (key, value)]).unwrap();
        assert_eq!(table, parse(&format!("{action} {key}={}", value.trim())));
    }
}

#[test]
fn each_method_of_the_builder_sets_the_key_of_its_name() {
    let built = Rule::builder(Action::Delay)
        .matching(Match::RcSend)
        .by(Duration::from_micros(1500))
        .dir(Direction::Out)
        .from([192, 0, 2, 1].into())
        .to([192, 0, 2, 2].into())
        .service_port(7471)
        .dest_qp(17)
        .packet(4..=4)
        .round(1..=2)
        .min_size(8)
        .max_size(64)
        .after(Duration::ZERO)
        .until(Duration::from_secs(60))
        .skip(1)
        .every(2)
        .chance_percent(0.5)
        .key("COUNT", 9)
        .count(3)
        .per_connection()
        .name("late");
    assert_eq!(
        built.build().unwrap().to_string(),
        "delay rc.send by=1500us dir=out from=192.0.2.1 to=192.0.2.2 service-port=7471 dest-qp=17 \
         packet=4 round=1..2 min-size=8 max-size=64 after=0s until=60s skip=1 every=2 chance=0.5% \
         count=3 per=connection name=late"
    );
}

#[test]
fn a_rule_with_too_many_keys_is_refused() {
    let keys: String = (0..100_000).map(|key| format!(" k{key}=1")).collect();
    let error = format!("drop{keys}").parse::<Rule>().unwrap_err();
    assert_eq!(error.to_string(), "a rule has at most 100 keys");
}

#[test]
fn a_message_keeps_control_characters_off_the_terminal() {
    let error = "drop \x1b[8m".parse::<Rule>().unwrap_err();
    assert!(error.to_string().starts_with("`\\u{1b}[8m`"), "{error}");
}

#[test]
fn a_rounded_time_reports_its_code() {
    assert_eq!(
        parse("rnr timer=600ms").notes(),
        ["timer=600ms is code 0 (655.36ms)"]
    );
    assert_eq!(
        parse("mra service-timeout=1m").notes(),
        ["service-timeout=1m is code 24 (68.72s)"]
    );
    assert!(parse("rnr timer=code:0").notes().is_empty());
}

#[test]
fn the_order_of_keys_does_not_change_the_name() {
    assert_eq!(
        parse("drop  rc count=2 dir=in").name(),
        parse("drop rc dir=in count=2").name()
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_damaged_example_parses_back_or_its_error_has_a_valid_span(
        (line, _) in prop::sample::select(examples("rule")),
        at: prop::sample::Index,
        cut in 0..4usize,
        insert in prop::sample::select(vec!["", " ", "=", "..", "é", "-", "0", "99999999999999999999", "%", "e9"]),
    ) {
        let mut line = line.trim().to_owned();
        let start = at.index(line.len());
        line.replace_range(start..line.len().min(start + cut), insert);
        match line.parse::<Rule>() {
            Ok(rule) => prop_assert_eq!(parse(&rule.to_string()), rule),
            Err(error) => prop_assert!(line.get(error.span()).is_some()),
        }
    }
}
