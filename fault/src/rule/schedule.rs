//! When a rule fires: `after`, `until`, `skip`, `every`, `chance`, `burst`, `count` and `per`.

use std::time::Duration;

use super::error::RuleError;
use super::keys::RuleKeys;
use super::matcher::Filter;
use super::{Action, value};

/// With a shorter period, the rules' owner would do nothing but fire the rule.
pub(super) const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) after: Duration,
    pub(crate) until: Option<Duration>,
    pub(crate) skip: u64,
    pub(crate) every: u64,
    /// `every`, for a rule that fires by the clock.
    pub(crate) period: Option<Duration>,
    pub(crate) chance: Chance,
    pub(crate) count: Option<u64>,
    pub(crate) per_connection: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Chance {
    Always,
    Independent(f64),
    /// The Gilbert-Elliott model: the probabilities of changing state, and of firing in each.
    Bursts {
        enter: f64,
        leave: f64,
        in_bad: f64,
        in_good: f64,
    },
}

impl Schedule {
    /// Parses the schedule of a rule that frames or verbs calls trigger.
    pub(super) fn take_for_matches(keys: &mut RuleKeys, action: Action) -> Result<Self, RuleError> {
        const SCOPES: [(&str, bool); 2] = [("rule", false), ("connection", true)];
        let window = Self::take_window(keys)?;
        let skip = keys.take("skip", value::number(0..=u64::MAX))?;
        let every = keys.take("every", value::times)?;
        let chance = take_chance(keys, action)?;
        let count = keys.take("count", value::times)?;
        let per_connection = keys.take("per", value::word("a scope", &SCOPES))?;
        Ok(Self {
            skip: skip.unwrap_or(0),
            every: every.unwrap_or(1),
            chance,
            count: count.or(action.once_by_default().then_some(1)),
            per_connection: per_connection.unwrap_or(false),
            ..window
        })
    }

    /// Parses the schedule of a rule with no MATCH. It fires at `after`, then once per `every`.
    pub(super) fn take_for_clock(keys: &mut RuleKeys, action: Action) -> Result<Self, RuleError> {
        let mut needs_packets = Filter::KEYS.iter().chain(&["skip", "per"]);
        if let Some(key) = needs_packets.find(|key| keys.has(key)) {
            let or_a_verb = match action {
                Action::Raise => " or `raise verb.post-send`",
                _ => "",
            };
            let remedy =
                format!("add one, as in `{action} rc`{or_a_verb}; without it the clock fires this");
            return Err(keys.blame_key(key, format!("`{key}` needs a match: {remedy}")));
        }
        let window = Self::take_window(keys)?;
        let period = keys.take("every", |text| match value::length(text)? {
            period if period < SHORTEST_PERIOD => Err("`every` must be 1ms or more".into()),
            period => Ok(period),
        })?;
        let chance = take_chance(keys, action)?;
        let count = keys.take("count", value::times)?;
        if period.is_none() && count.is_some_and(|count| count > 1) {
            let problem = "the clock fires this only once; add a period, as in `every=10s`";
            return Err(keys.blame_key("count", problem));
        }
        Ok(Self {
            period,
            chance,
            count,
            ..window
        })
    }

    fn take_window(keys: &mut RuleKeys) -> Result<Self, RuleError> {
        let after = keys.take("after", value::time)?.unwrap_or_default();
        let until = keys.take("until", value::length)?;
        if until.is_some_and(|until| until <= after) {
            let problem = "`until` must be later than `after`; both count from the rule's start";
            return Err(keys.blame_value("until", problem));
        }
        Ok(Self {
            after,
            until,
            skip: 0,
            every: 1,
            period: None,
            chance: Chance::Always,
            count: None,
            per_connection: false,
        })
    }
}

fn take_chance(keys: &mut RuleKeys, action: Action) -> Result<Chance, RuleError> {
    let chance = keys.take("chance", value::percentage)?;
    if action == Action::Drop {
        if let Some(burst) = keys.take("burst", value::mean)? {
            return take_bursts(keys, chance, burst);
        }
        if let Some(key) = ["bad-loss", "good-loss"].iter().find(|key| keys.has(key)) {
            return Err(keys.blame_key(key, format!("`{key}` needs `burst`, as in `burst=8`")));
        }
    }
    Ok(chance.map_or(Chance::Always, Chance::Independent))
}

/// The Markov chain that is in the bad state for `share` of the matches, in runs of mean `burst`.
fn take_bursts(keys: &mut RuleKeys, share: Option<f64>, burst: f64) -> Result<Chance, RuleError> {
    let Some(share) = share else {
        let problem = "`burst` needs the share of packets that fall in bursts, as in `chance=2%`";
        return Err(keys.blame_key("burst", problem));
    };
    let max_share = burst / (burst + 1.0);
    if share > max_share {
        let problem = format!(
            "bursts of this length, a packet apart, lose only {:.1}%; raise `burst`",
            max_share * 100.0
        );
        return Err(keys.blame_value("chance", problem));
    }
    Ok(Chance::Bursts {
        enter: share / (burst * (1.0 - share)),
        leave: 1.0 / burst,
        in_bad: keys.take("bad-loss", value::percentage)?.unwrap_or(1.0),
        in_good: keys.take("good-loss", value::percentage)?.unwrap_or(0.0),
    })
}
