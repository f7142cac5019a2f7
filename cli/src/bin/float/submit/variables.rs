//! `--env`, and what MMCloud's jobs take for granted.

use afloat_model::{protocol::RELAY, spec::TOOLS_DIR};
use anyhow::Result;

use super::Draft;
use crate::fault::Fault;

const OWN_PLACE: &str = "/opt/memverge/bin/float";
const SECRET: &str = "{secret:";

impl Draft {
    pub(super) fn add_variables(&mut self, assignments: &[String], user: &str) -> Result<()> {
        self.spec.links.insert(OWN_PLACE.into(), format!("{TOOLS_DIR}/float"));
        self.spec.env.extend([("FLOAT_USER".into(), user.into()), ("FLOAT_ADDR".into(), RELAY.ip().to_string())]);
        self.spec.env_templates.insert("FLOAT_JOB_ID".into(), "${AFLOAT_JOB_ID}".into());
        for assignment in assignments {
            let (name, value) = assignment.split_once('=').ok_or_else(|| Fault::invalid("--env takes NAME=VALUE"))?;
            self.add_variable(name, value);
        }
        Ok(())
    }

    fn add_variable(&mut self, name: &str, value: &str) {
        let spec = &mut self.spec;
        // The last one counts.
        for variables in [&mut spec.env, &mut spec.secrets, &mut spec.env_templates] {
            variables.remove(name);
        }
        let (mut template, mut rest) = (String::new(), value);
        while let Some((before, (secret, after))) =
            rest.split_once(SECRET).and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            if template.is_empty() && before.is_empty() && after.is_empty() {
                spec.secrets.insert(name.into(), secret.into());
                return;
            }
            let carrier = (1..).map(|it| format!("FLOAT_SECRET_{it}")).find(|it| !spec.secrets.contains_key(it));
            let carrier = carrier.unwrap_or_default();
            template += &format!("{}${{{carrier}}}", before.replace('$', "$$"));
            spec.secrets.insert(carrier, secret.into());
            rest = after;
        }
        match template.is_empty() {
            true => spec.env.insert(name.into(), value.into()),
            false => spec.env_templates.insert(name.into(), template + &rest.replace('$', "$$")),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_arrives_whole_with_its_secrets_filled_in() {
        let cases = [
            ("A=x=1,y=[2,3]", "x=1,y=[2,3]"),
            ("A={secret:KEY-1}", "one"),
            ("A=pg://u:{secret:KEY-1}@h/$x{secret:two}${B}", "pg://u:one@h/$x2${B}"),
            ("A={secret:open", "{secret:open"),
            ("A=", ""),
        ];
        for (assignment, value) in cases {
            let mut draft = Draft::default();
            draft.add_variables(&["A={secret:earlier}".into(), assignment.into()], "lab").unwrap();
            let secrets = [("KEY-1".into(), "one".into()), ("two".into(), "2".into())].into();
            let variables = draft.spec.variables(&secrets, [("AFLOAT_JOB_ID".into(), "j".into())]);
            assert_eq!([&variables["A"], &variables["FLOAT_JOB_ID"], &variables["FLOAT_USER"]], [value, "j", "lab"]);
            assert!(!draft.spec.secret_names().contains("earlier"));
        }
    }
}
