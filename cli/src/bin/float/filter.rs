//! The filters of `list` and `cancel`: `KEY=VALUE`, joined by `and`, and those by `or`.

use afloat_cli::requests::collect;
use afloat_client::Client;
use afloat_model::{
    api::{Job, JobQuery, MAX_PAGE},
    placement::allows,
};
use anyhow::Result;

use crate::{
    fault::{Fault, warn},
    record::{self, STATUSES},
};

const KEYS: [&str; 6] = ["id", "name", "user", "status", "imageid", "tags"];

#[derive(Debug, PartialEq)]
struct Term {
    key: String,
    pattern: String,
    is_negated: bool,
}

/// Any of the lists must hold in full.
#[derive(Debug, PartialEq)]
struct Filter(Vec<Vec<Term>>);

impl Term {
    fn parse(words: &[&str]) -> Result<Self> {
        let (text, form) = (words.join(" "), "--filter takes KEY=VALUE or KEY!=VALUE, joined by `and` and `or`");
        let (key, value) = text.split_once('=').ok_or_else(|| Fault::invalid(form))?;
        let (is_negated, key) = (key.ends_with('!'), key.trim_end_matches('!').trim().to_lowercase());
        let pattern = value.trim_start_matches('=').trim().trim_matches(['"', '\'']).to_owned();
        if !KEYS.contains(&key.as_str()) {
            let known = "id, name, user, status, imageID and tags";
            return Err(Fault::invalid(format!("--filter does not support `{key}`. There are {known}")).into());
        }
        if key == "status" && !STATUSES.iter().any(|status| allows(std::slice::from_ref(&pattern), status)) {
            return Err(Fault::invalid(format!("--filter: no job is ever `{pattern}`")).into());
        }
        Ok(Self { key, pattern, is_negated })
    }

    fn holds_for(&self, job: &Job) -> bool {
        let values = match self.key.as_str() {
            "id" => vec![job.id.to_string()],
            "name" => vec![record::name(job)],
            "user" => vec![job.owner.clone()],
            "status" => vec![record::status(job).into()],
            "imageid" => job.spec.image.iter().cloned().collect(),
            _ => record::tags(job).map(|(key, value)| format!("{key}:{value}")).collect(),
        };
        values.iter().any(|value| allows(std::slice::from_ref(&self.pattern), value)) != self.is_negated
    }
}

impl Filter {
    fn parse(text: &str) -> Result<Self> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let all_of = |words: &[&str]| words.split(|it| it.eq_ignore_ascii_case("and")).map(Term::parse).collect();
        words.split(|word| word.eq_ignore_ascii_case("or")).map(all_of).collect::<Result<_>>().map(Self)
    }

    fn holds_for(&self, job: &Job) -> bool {
        self.0.iter().any(|terms| terms.iter().all(|term| term.holds_for(job)))
    }
}

/// Which of the jobs that have ended to look at. All others always are.
#[derive(PartialEq)]
pub enum Ended {
    None,
    Newest,
    All,
}

/// Newest first.
pub async fn jobs(client: &Client, filters: &[String], ended: Ended) -> Result<Vec<Job>> {
    let filters = filters.iter().map(|text| Filter::parse(text)).collect::<Result<Vec<_>>>()?;
    let page = async |active, limit, cursor| {
        client.jobs(&JobQuery { active: Some(active), limit, cursor, ..JobQuery::default() }).await
    };
    // In this order, so that a job which ends meanwhile is found twice, and is not missed.
    let active = collect(usize::MAX, async |limit, cursor| page(true, limit, cursor).await).await?;
    let mut jobs = match ended {
        Ended::None => Vec::new(),
        Ended::All => collect(usize::MAX, async |limit, cursor| page(false, limit, cursor).await).await?,
        Ended::Newest => {
            let newest = page(false, Some(MAX_PAGE), None).await?;
            newest
                .next
                .inspect(|_| warn(&format!("only the newest {MAX_PAGE} jobs that have ended count, without -A")));
            newest.items
        }
    };
    jobs.extend(active);
    jobs.sort_by(|a, b| (b.submitted_at, &b.id).cmp(&(a.submitted_at, &a.id)));
    jobs.dedup_by(|a, b| a.id == b.id);
    jobs.retain(|job| filters.iter().all(|filter| filter.holds_for(job)));
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn and_binds_before_or() {
        let term = |key: &str, pattern: &str, is_negated| Term { key: key.into(), pattern: pattern.into(), is_negated };
        let expected =
            vec![vec![term("name", "a b", false), term("user", "c", true)], vec![term("status", "executing", false)]];
        assert_eq!(Filter::parse("Name='a b' AND user != c or status==executing").unwrap(), Filter(expected));
    }

    #[test]
    fn a_filter_that_is_not_understood_is_refused() {
        for bad in ["", "Executing", "status=Runing", "cost>=1", "user=a or", "(user=a)"] {
            assert!(Filter::parse(bad).is_err(), "{bad}");
        }
    }
}
