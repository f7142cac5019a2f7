//! Who may use the API.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Time,
    lenient::words,
    spec::{Invalid, invalid},
};

const MAX_NAME_LEN: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sees and controls every job, and manages users.
    Admin,
    /// Sees and controls their own jobs.
    #[default]
    Member,
}

words!(Role, "a role", Admin = "admin", Member = "member");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Their tokens and sign-ins are refused. Their jobs run on.
    pub disabled: bool,
    /// The most tasks at once. Null leaves that to the deployment.
    pub max_tasks: Option<u32>,
    /// The most CPUs at once.
    pub max_cpus: Option<f64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

impl User {
    /// The owner to which this user's view is limited, if it is.
    pub fn scope(&self) -> Option<&str> {
        (self.role != Role::Admin).then_some(&self.name)
    }

    pub fn may_see(&self, owner: &str) -> bool {
        self.scope().is_none_or(|own| own == owner)
    }
}

/// A user's name as it is stored. Letter case and surrounding spaces do not count.
pub fn user_name(typed: &str) -> Result<String, Invalid> {
    let name = typed.trim().to_ascii_lowercase();
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._@+-".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= MAX_NAME_LEN && name.chars().all(allowed)
    {
        return Ok(name);
    }
    let rule = format!("must begin with a letter or digit, and have at most {MAX_NAME_LEN} of those and . _ @ + -");
    Err(invalid("name", rule))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    #[serde(default)]
    pub role: Role,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    pub disabled: Option<bool>,
    /// Zero removes the limit.
    pub max_tasks: Option<u32>,
    /// Zero removes the limit.
    pub max_cpus: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub user: String,
    pub label: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// To the minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_used_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// The caller by default. Only an admin can name another.
    pub user: Option<String>,
    /// What it is for.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown this once.
    pub secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSignInLink {
    /// The caller by default. Only an admin can name another.
    pub user: Option<String>,
}

/// The link is the dashboard's `/sign-in#CODE`, or `/sign-in?next=PATH#CODE`. It works once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    pub code: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// A sign-in link's code, or a token.
    pub secret: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_however_it_is_typed() {
        assert_eq!(user_name(" Lab.One@Example.org\r\n").unwrap(), "lab.one@example.org");
        for bad in ["", "-x", "a b", "<b>", "é", &"x".repeat(65)] {
            assert!(user_name(bad).is_err(), "{bad}");
        }
    }
}
