//! Which opcenter to ask, as whom, and the login that is kept for later commands.

use std::{
    env,
    fs::{self, DirBuilder},
    io::{self, IsTerminal, Write},
    net::{IpAddr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::{self, PathBuf},
    time::Duration,
};

use afloat_cli::{input::read_certificate, print};
use afloat_client::Client;
use afloat_model::{protocol::JOB_TOKEN, users::User};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use url::Url;

use crate::{
    args::Access,
    output::{Fields, Format, Value, print_one, text},
};

/// Snakemake gives a job up after 20 s of errors, and Nextflow ends a call after 60 s.
const PATIENCE: Duration = Duration::from_secs(50);

/// A file that MMCloud's own client has left has no `url`, and counts as none.
#[derive(Deserialize)]
struct Session {
    address: String,
    url: String,
    token: String,
    certificate: Option<PathBuf>,
}

fn session_file() -> Result<PathBuf> {
    Ok(env::home_dir().context("there is no home folder")?.join(".float/session.yaml"))
}

fn last_login() -> Option<Session> {
    serde_saphyr::from_str(&fs::read_to_string(session_file().ok()?).ok()?).ok()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn first_replica(url: &str) -> Option<Url> {
    url.split(',').next()?.trim().parse().ok()
}

/// A bare host may be left over from MMCloud, so it does not take a token away from `AFLOAT_URL`.
fn choose_url(typed: Option<&str>, of_environment: Option<String>, session: Option<&Session>) -> Option<String> {
    let Some(address) = typed.map(str::trim).filter(|address| !address.is_empty()) else {
        return of_environment.or(session.map(|it| it.url.clone()));
    };
    if address.contains("://") {
        return Some(address.into());
    }
    let is_named = |it: &&Session| {
        it.address == address || first_replica(&it.url).is_some_and(|url| url.host_str() == Some(address))
    };
    // That is where `opcenter local` listens, without TLS.
    let is_local =
        address.starts_with("localhost:") || address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
    let usual = || format!("{}://{address}", if is_local { "http" } else { "https" });
    Some(of_environment.or(session.filter(is_named).map(|it| it.url.clone())).unwrap_or_else(usual))
}

struct Target {
    url: String,
    token: Option<String>,
    certificate: Option<PathBuf>,
}

impl Target {
    fn of(access: &Access) -> Result<Self> {
        let session = last_login();
        let url = choose_url(access.address.as_deref(), variable("AFLOAT_URL"), session.as_ref());
        let url = url.context("not logged in. Run `float login -a ADDRESS -u USER`, or set AFLOAT_URL")?;
        let (kept, certificate) = session.filter(|it| it.url == url).map(|it| (it.token, it.certificate)).unzip();
        let typed = access.password.clone().or(access.token.clone());
        // A job that has logged in wants more than its own rights.
        let token = match variable("AFLOAT_TOKEN") {
            Some(own) if own == JOB_TOKEN => typed.or(kept).or(Some(own)),
            other => typed.or(other).or(kept),
        };
        let certificate = variable("AFLOAT_CERTIFICATE").map(path::absolute).transpose()?.or(certificate.flatten());
        Ok(Self { url, token, certificate })
    }

    fn client(&self) -> Result<Client> {
        let token = self.token.as_deref().context("not logged in. Run `float login`, or set AFLOAT_TOKEN")?;
        let authority = self.certificate.as_deref().map(read_certificate).transpose()?;
        Ok(Client::new(&self.url, token, authority.as_deref())?)
    }

    /// In digits and dots where it can be, which is all that some scripts read.
    async fn address(&self) -> Value {
        let host = first_replica(&self.url).and_then(|url| Some(url.host_str()?.to_owned())).unwrap_or_default();
        let found = tokio::net::lookup_host((host.as_str(), 0)).await.into_iter().flatten();
        found.map(|it| it.ip()).filter(IpAddr::is_ipv4).min().map_or(text(&host), |it| Value::Bare(it.to_string()))
    }
}

pub async fn identify(client: &Client, access: &Access) -> Result<User> {
    let user = client.me().await.map_err(|error| match error.status() {
        Some(401) if access.password.is_some() => anyhow::Error::new(error).context("the password is an Afloat token"),
        _ => error.into(),
    })?;
    let named = access.username.as_deref().map_or(user.name.as_str(), str::trim);
    ensure!(named.eq_ignore_ascii_case(&user.name), "the token is that of {}, and not of {named}", user.name);
    Ok(user)
}

/// The client waits out a restart of opcenter.
pub async fn connect(access: &Access) -> Result<Client> {
    let client = Target::of(access)?.client()?.with_patience(PATIENCE);
    if access.username.is_some() {
        identify(&client, access).await?;
    }
    Ok(client)
}

fn ask_for_password() -> Result<String> {
    if io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password("Password (your Afloat token): ")?);
    }
    io::stdin().lines().next().context("give your Afloat token with --password")?.map_err(Into::into)
}

pub async fn log_in(access: &Access) -> Result<()> {
    let mut target = Target::of(access)?;
    let is_given = access.password.is_some() || access.token.is_some() || variable("AFLOAT_TOKEN").is_some();
    if !is_given {
        target.token = Some(ask_for_password()?);
    }
    let username = identify(&target.client()?, access).await?.name;
    let session = Fields::of([
        ("address", Some(target.address().await)),
        ("url", Some(text(&target.url))),
        ("username", Some(text(username))),
        ("token", target.token.as_deref().map(str::trim).map(text)),
        ("certificate", target.certificate.as_ref().map(|path| text(path.display()))),
    ]);

    // For its owner alone, and whole at every moment, since engines run many commands at once.
    let path = session_file()?;
    let folder = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| folder.display().to_string())?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(session.yaml("").as_bytes())?;
    draft.persist(&path)?;
    print::line("Login Succeeded!")
}

pub fn log_out() -> Result<()> {
    last_login().map_or(Ok(()), |_| anyhow::Ok(fs::remove_file(session_file()?)?))?;
    print::line("Logout Succeeded!")
}

pub async fn describe(access: &Access, format: Option<Format>) -> Result<()> {
    let target = Target::of(access)?;
    let user = identify(&target.client()?.with_patience(PATIENCE), access).await?;
    let fields = [
        ("address", Some(target.address().await)),
        ("username", Some(Value::Bare(user.name))),
        ("role", Some(text(user.role))),
    ];
    print_one(&Fields::of(fields), format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_comes_before_the_environment_and_a_bare_host_after() {
        let (address, url) = ("10.0.0.5".into(), "https://op.example.org:7443".into());
        let session = Session { address, url, token: String::new(), certificate: None };
        let cases = [
            (None, None, "https://op.example.org:7443"),
            (Some("10.0.0.5"), None, "https://op.example.org:7443"),
            (Some("op.example.org"), None, "https://op.example.org:7443"),
            (Some("10.0.0.6"), None, "https://10.0.0.6"),
            (Some("10.0.0.6:7443"), None, "https://10.0.0.6:7443"),
            (Some("127.0.0.1:7070"), None, "http://127.0.0.1:7070"),
            (Some("10.0.0.6"), Some("http://env"), "http://env"),
            (Some("https://typed"), Some("http://env"), "https://typed"),
            (None, Some("http://env"), "http://env"),
        ];
        for (typed, environment, chosen) in cases {
            assert_eq!(choose_url(typed, environment.map(String::from), Some(&session)).as_deref(), Some(chosen));
        }
    }
}
