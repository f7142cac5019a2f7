//! The versions of CRIU that Afloat is tested with. It edits CRIU's images and works round its faults, so no other will do.

use std::ops::RangeInclusive;

use afloat_linux::{process::run, tools};
use anyhow::{Context, Result, ensure};

/// By major and minor number. `scripts/setup.sh` has the same range.
const TESTED: RangeInclusive<(u32, u32)> = (4, 2)..=(4, 2);

pub fn installed() -> Result<String> {
    let output = run(tools::command("criu")?.arg("--version"))?;
    let version = output.lines().find_map(|line| line.strip_prefix("Version: ")).context("CRIU gives no version")?;
    Ok(version.trim().to_owned())
}

pub fn check(version: &str) -> Result<()> {
    let mut numbers = version.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse);
    let (major, minor) = TESTED.end();
    ensure!(
        numbers.next().zip(numbers.next()).is_some_and(|found| TESTED.contains(&found)),
        "Afloat is not tested with CRIU {version}; `host-agent setup` installs {major}.{minor}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_tested_versions_pass() {
        let passes = ["4.1.1", "4.2", "4.2.1", "4.3", "4.20", "5.2", ""].map(|version| super::check(version).is_ok());
        assert_eq!(passes, [false, true, true, false, false, false, false]);
    }
}
