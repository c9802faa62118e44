//! `guest umad-agent`: registers a MAD agent with RMPP, and unregisters it on SIGTERM.
//!
//! It opens only the umad device, because an open verbs context would itself delay the device's
//! removal.

use std::num::ParseIntError;

use super::rdma::{MadRegistration, Result, SysfsPort, UmadFile};
use super::report;
use super::signals::{POLL_INTERVAL, ScenarioSignals};

/// The arguments of `guest umad-agent`. The defaults are those of rockfall's `rmpp-flood`.
#[derive(clap::Args)]
pub struct UmadAgentArguments {
    /// The RDMA device [default: the first]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The management class
    #[arg(long, default_value = "0x30", value_parser = parse_number::<u8>)]
    class: u8,
    /// The vendor, for classes 0x30 to 0x4f
    #[arg(long, default_value = "0x001405", value_parser = parse_number::<u32>)]
    oui: u32,
    /// The method of the requests to take
    #[arg(long, default_value = "3", value_parser = parse_number::<u8>)]
    method: u8,
}

impl UmadAgentArguments {
    pub(super) fn run(self) -> Result<()> {
        let mut signals = ScenarioSignals::listen()?;
        let registration = MadRegistration {
            class: self.class,
            oui: self.oui,
            methods: vec![self.method],
        };
        let mut agent =
            UmadFile::register(&SysfsPort::named(self.device.as_deref())?, registration)?;
        report::line(format_args!("registered class={:#04x}", self.class));
        while !signals.was_told_to_end() {
            if let Some(mad) = agent.receive(POLL_INTERVAL)? {
                let bytes = mad.bytes.len();
                report::line(format_args!("mad from={} bytes={bytes}", mad.from));
            }
        }
        report::timed("unregister", || agent.unregister())
    }
}

/// A decimal number, or a hexadecimal one after `0x`.
fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let number: Result<u64, ParseIntError> = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = number.map_err(|error| error.to_string())?;
    T::try_from(number).map_err(|_| format!("it must fit in {} bits", 8 * size_of::<T>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_decimal_or_hexadecimal_and_must_fit() {
        assert_eq!(parse_number::<u8>("0x30"), Ok(48));
        assert_eq!(parse_number::<u8>("255"), Ok(255));
        assert_eq!(
            parse_number::<u8>("0x100"),
            Err("it must fit in 8 bits".into())
        );
        assert!(parse_number::<u8>("0x").is_err());
    }
}
