//! How long wireup may take, unless the caller says.

use std::env;
use std::time::Duration;

use ucx::{Error, ErrorKind, Result};

/// UCX would warn about an unknown name that starts with `UCX_`.
pub(super) const VARIABLE: &str = "RUST_UCX_WIREUP_TIMEOUT";
const DEFAULT: Duration = Duration::from_secs(5);

pub(super) fn from_environment() -> Result<Duration> {
    let Some(value) = env::var_os(VARIABLE) else { return Ok(DEFAULT) };
    value.to_str().and_then(parse).ok_or_else(|| {
        let message = format!("{VARIABLE}={value:?} is no time: write it like 30s, 2.5s or 500ms");
        Error::new(ErrorKind::Config, message)
    })
}

pub(super) fn parse(text: &str) -> Option<Duration> {
    let text = text.trim().strip_suffix('s')?;
    let (number, per_second) = text.strip_suffix('m').map_or((text, 1.0), |number| (number, 1e3));
    Duration::try_from_secs_f64(number.trim_end().parse::<f64>().ok()? / per_second).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_number_and_a_unit() {
        for (text, millis) in [("30s", 30_000), ("2.5s", 2500), (" 500 ms ", 500), ("0s", 0)] {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "ms", "-1s", "nans", "infs", "1e300s", "5m", "5 secs", "5us"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
