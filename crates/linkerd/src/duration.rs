//! Durations as Go writes them.

use std::time::Duration;

/// Reads a duration such as `3s`, `1m30s`, `1.5h` or `250ms`. A negative one yields nothing.
pub(crate) fn parse(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * scale;
        if tail.is_empty() {
            // Go's own limit, which also keeps a deadline from overflowing the clock.
            return (seconds < i64::MAX as f64 / 1e9).then(|| Duration::from_secs_f64(seconds));
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_follow_go() {
        for (text, millis) in
            [("0", 0), ("3s", 3000), ("1m0s", 60_000), ("1.5h", 5_400_000), ("+250ms", 250)]
        {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for bad in ["", "3", "s", "-1s", "1d", "1 s", "1s2", "1..2s", "99999999999h"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
