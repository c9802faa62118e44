//! Why a requester retransmitted. A draft turns these causes into rules.

use rockfall_wire::{NakCode, RnrTimer};

/// Only this many losses of one flow are kept.
const MAX_LOSSES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LossCause {
    RequestLost,
    /// An ACK was lost. Holds the number of the last packet that it acknowledged.
    AckLost(u64),
    ResponseLost,
    RnrNak(RnrTimer),
    FatalNak(NakCode),
}

/// Each entry is a packet's number, the cause of its loss, and how often that happened.
#[derive(Clone, Default)]
pub(super) struct Losses(Vec<(u64, LossCause, u64)>);

impl Losses {
    pub(super) fn note(&mut self, number: u64, cause: LossCause) {
        let has_room = self.0.len() < MAX_LOSSES;
        match self.0.last_mut() {
            Some((last, why, times)) if (*last, *why) == (number, cause) => *times += 1,
            _ if has_room => self.0.push((number, cause, 1)),
            _ => {}
        }
    }

    /// Rules that cause these losses, for a device that replaces the second end. The packet at
    /// `stuck` never got through.
    pub(super) fn rules(&self, from: usize, stuck: Option<u64>) -> Vec<String> {
        let (data, acks) = if from == 0 {
            ("in", "out")
        } else {
            ("out", "in")
        };
        let rule = |&(number, cause, times): &(u64, LossCause, u64)| {
            let (onwards, rounds) = match stuck == Some(number) {
                true => ("..", String::new()),
                false => ("", format!(" round=1..{times}")),
            };
            match cause {
                LossCause::RequestLost => {
                    format!("drop rc dir={data} packet={number}{onwards}{rounds}")
                }
                LossCause::AckLost(ack) => {
                    format!("drop rc.ack dir={acks} packet={ack}{onwards}{rounds}")
                }
                LossCause::ResponseLost => {
                    format!("drop rc.read-response dir={acks} packet={number}{onwards}{rounds}")
                }
                LossCause::RnrNak(timer) => format!(
                    "rnr rc dir={data} packet={number}{rounds} timer=code:{}",
                    timer.code()
                ),
                LossCause::FatalNak(code) => {
                    format!("nak rc dir={data} packet={number} code={}", code as u8)
                }
            }
        };
        self.0.iter().map(rule).collect()
    }
}
