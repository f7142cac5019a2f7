//! Finds in CRIU's log why it has failed.

/// CRIU's own cause for not dumping or restoring a job.
#[derive(Debug, thiserror::Error)]
#[error("CRIU says: {0}")]
pub struct Refusal(String);

impl Refusal {
    pub fn in_log(log: &str) -> Option<Self> {
        cause_in_log(log).map(Self)
    }
}

/// Logged as errors, though CRIU carries on after them.
const HARMLESS: [&str; 2] = ["Can't setup RLIMIT_NOFILE", "Can't keep kdat cache"];

/// The first errors in a log. Later ones only repeat that something has failed.
fn cause_in_log(log: &str) -> Option<String> {
    let errors = log.lines().filter_map(|line| Some(line.split_once("Error (")?.1.split_once("): ")?.1.trim()));
    let causes: Vec<&str> = errors.filter(|error| !HARMLESS.iter().any(|text| error.contains(text))).take(2).collect();
    (!causes.is_empty()).then(|| causes.join("; "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_cause_is_the_first_error_that_matters() {
        let log = "(00.001) Error (criu/util.c:1): Can't setup RLIMIT_NOFILE for self: Operation not permitted\n\
                   (00.002) Warn  (criu/kerndat.c:2): something\n\
                   (00.003)      1: Error (criu/files-reg.c:3): File usr/lib/x.so has bad size 1 (expect 2)\n";
        assert_eq!(super::cause_in_log(log).unwrap(), "File usr/lib/x.so has bad size 1 (expect 2)");
        assert_eq!(super::cause_in_log("(00.1) Dumping finished successfully"), None);
    }
}
