//! The variables and links that a job finds when it starts.

use std::{collections::BTreeMap, path::Path};

use super::{Invalid, JobSpec, invalid, needs::RESERVED, plain_path, validation::validate_string};

/// Where every job finds `afloat` and `float`.
pub const TOOLS_DIR: &str = "/.afloat/tools/bin";
const IDENTITY: [&str; 2] = ["AFLOAT_JOB_ID", "AFLOAT_INDEX"];
const SET_BY_AFLOAT: [&str; 4] = ["AFLOAT_RANK", "AFLOAT_HOSTS", "AFLOAT_STATE_DIR", "AFLOAT_SAVED"];
const MOST_LINKS: usize = 32;
/// Of all templates together. Each can stand for a value of 127 KiB.
const MOST_REFERENCES: usize = 100;

/// Fails with what completes "the template …".
fn fill<'a>(template: &str, mut value_of: impl FnMut(&str) -> Option<&'a str>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('{').and_then(|after| after.split_once('}'));
        let value;
        (value, rest) = match (after.strip_prefix('$'), reference) {
            (Some(rest), _) => ("$", rest),
            (_, Some((name, rest))) => (value_of(name).ok_or(format!("names {name:?}, which the job lacks"))?, rest),
            _ => return Err("has a lone $; write ${NAME}, or $$ for the sign".into()),
        };
        filled.extend([before, value]);
    }
    Ok(filled + rest)
}

impl JobSpec {
    /// All that the job itself asks for. `secrets` has each value by its secret's name.
    pub fn variables(
        &self,
        secrets: &BTreeMap<String, String>,
        identity: impl IntoIterator<Item = (String, String)>,
    ) -> BTreeMap<String, String> {
        let mut all = self.env.clone();
        let revealed = |(variable, name): (&String, &String)| Some((variable.clone(), secrets.get(name)?.clone()));
        all.extend(self.secrets.iter().filter_map(revealed).chain(identity));
        let filled = |template: &str| fill(template, |name| Some(all.get(name).map_or("", String::as_str)));
        let made = self.env_templates.iter().filter_map(|(name, it)| Some((name.clone(), filled(it).ok()?)));
        all.extend(made.collect::<Vec<_>>());
        all
    }

    pub(super) fn validate_surroundings(&self) -> Result<(), Invalid> {
        for (name, value) in self.env.iter().chain(&self.secrets).chain(&self.env_templates) {
            if name.is_empty() || name.len() > 255 || name.contains(|c: char| c == '=' || c.is_control()) {
                return Err(invalid("env", format!("{name:?} is not a variable's name")));
            }
            if IDENTITY.iter().chain(&SET_BY_AFLOAT).any(|own| own == name) {
                return Err(invalid("env", format!("{name} is set by Afloat")));
            }
            validate_string("env", value)?;
        }
        self.validate_templates()?;
        self.validate_links()
    }

    fn validate_templates(&self) -> Result<(), Invalid> {
        let mut references = 0;
        for (variable, template) in &self.env_templates {
            let known = |name: &str| {
                references += 1;
                (self.env.contains_key(name) || self.secrets.contains_key(name) || IDENTITY.contains(&name))
                    .then_some("")
            };
            fill(template, known).map_err(|fault| invalid("env_templates", format!("{variable} {fault}")))?;
        }
        if references > MOST_REFERENCES {
            return Err(invalid("env_templates", format!("they may name {MOST_REFERENCES} variables in all")));
        }
        Ok(())
    }

    pub(super) fn validate_own_place(&self, field: &'static str, path: &str) -> Result<(), Invalid> {
        let path = plain_path(path).map_err(|fault| invalid(field, fault))?;
        let mut taken = RESERVED.into_iter().chain(self.mounts.iter().map(|mount| mount.target.as_str()));
        if let Some(place) = taken.find(|it| Path::new(&path).starts_with(it) || Path::new(it).starts_with(&path)) {
            return Err(invalid(field, format!("{path} overlaps {place}, which is not among the job's files")));
        }
        Ok(())
    }

    fn validate_links(&self) -> Result<(), Invalid> {
        if self.links.len() > MOST_LINKS {
            return Err(invalid("links", format!("a job takes at most {MOST_LINKS}")));
        }
        for (path, target) in &self.links {
            self.validate_own_place("links", path)?;
            if target.is_empty() || target.len().max(path.len()) > 4000 || target.contains('\0') {
                return Err(invalid("links", "a link and its target are paths of 1 to 4000 bytes"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
        pairs.map(|(name, value)| (name.into(), value.into())).into()
    }

    fn with_template(template: &str) -> JobSpec {
        JobSpec {
            env: map([("A", "${B}")]),
            secrets: map([("B", "key")]),
            env_templates: map([("C", template)]),
            ..JobSpec::default()
        }
    }

    #[test]
    fn a_template_is_filled_once() {
        let spec = with_template("${A}/${B}/$${A}/${AFLOAT_JOB_ID}${AFLOAT_INDEX}");
        assert_eq!(spec.validate_surroundings(), Ok(()));
        assert_eq!(spec.variables(&map([("key", "k")]), map([("AFLOAT_JOB_ID", "j")]))["C"], "${B}/k/${A}/j");
    }

    #[test]
    fn a_template_that_cannot_be_filled_is_refused() {
        for template in ["$A", "${A", "${HOME}", "${C}", "$", &"${A}".repeat(101)] {
            assert_eq!(with_template(template).validate_surroundings().map_err(|it| it.field), Err("env_templates"));
        }
    }

    #[test]
    fn a_link_lies_among_the_jobs_own_files() {
        for (path, is_valid) in [("/opt/a", true), ("a", false), ("/proc/a", false), ("/d/in/a", false), ("/d", false)]
        {
            let mounts = vec!["scratch:/d/in".parse().expect("it is a mount")];
            let spec = JobSpec { links: map([(path, "/bin/sh")]), mounts, ..JobSpec::default() };
            assert_eq!(spec.validate_surroundings().is_ok(), is_valid, "{path}");
        }
    }
}
