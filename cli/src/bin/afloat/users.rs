//! Users, tokens, and signing in to the dashboard.

use afloat_cli::{
    print::{self, ago, moment, or_dash, table},
    requests::collect,
};
use afloat_client::Client;
use afloat_model::{
    api::PageQuery,
    users::{NewSignInLink, NewToken, NewUser, Token, User, UserChange},
};
use anyhow::Result;

use crate::args::{Format, TokenCommand, UserCommand};

fn describe(user: &User, format: Format) -> Result<()> {
    let standing = if user.disabled { ", disabled" } else { "" };
    print::either(format, user, || format!("{} ({}{standing})", user.name, user.role))
}

pub async fn whoami(client: &Client, format: Format) -> Result<()> {
    describe(&client.me().await?, format)
}

pub async fn manage(client: &Client, command: UserCommand) -> Result<()> {
    let change = UserChange::default();
    let (name, change, format) = match command {
        UserCommand::List { format } => return list(client, format).await,
        UserCommand::Add { name, role, format } => {
            return describe(&client.add_user(&NewUser { name, role }).await?, format);
        }
        UserCommand::Role { name, role, format } => (name, UserChange { role: Some(role), ..change }, format),
        UserCommand::Limit { name, max_tasks, max_cpus, format } => {
            (name, UserChange { max_tasks, max_cpus, ..change }, format)
        }
        UserCommand::Disable { name, format } => (name, UserChange { disabled: Some(true), ..change }, format),
        UserCommand::Enable { name, format } => (name, UserChange { disabled: Some(false), ..change }, format),
    };
    describe(&client.change_user(&name, &change).await?, format)
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let users = collect(usize::MAX, async |limit, cursor| client.users(&PageQuery { limit, cursor }).await).await?;
    let row = |user: &User| {
        let state = if user.disabled { "disabled" } else { "enabled" };
        [
            user.name.clone(),
            user.role.to_string(),
            state.into(),
            or_dash(user.max_tasks),
            or_dash(user.max_cpus),
            moment(user.created_at),
        ]
    };
    print::either(format, &users, || {
        table(Some(["NAME", "ROLE", "STATE", "MAX TASKS", "MAX CPUS", "ADDED"]), users.iter().map(row))
    })
}

pub async fn manage_tokens(client: &Client, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::List { format } => {
            let tokens =
                collect(usize::MAX, async |limit, cursor| client.tokens(&PageQuery { limit, cursor }).await).await?;
            let row = |token: &Token| {
                let used = token.last_used_at.map_or("never".into(), ago);
                [token.id.clone(), token.user.clone(), token.label.clone(), moment(token.created_at), used]
            };
            let header = ["ID", "USER", "LABEL", "CREATED", "LAST USED"];
            print::either(format, &tokens, || table(Some(header), tokens.iter().map(row)))
        }
        TokenCommand::Create { label, user, format } => {
            let issued = client.create_token(&NewToken { user, label }).await?;
            print::either(format, &issued, || issued.secret.clone())
        }
        TokenCommand::Revoke { id, format } => {
            let token = client.revoke_token(&id).await?;
            print::either(format, &token, || format!("Token {} of {} is revoked.", token.id, token.user))
        }
    }
}

pub async fn dashboard(client: &Client, job: Option<String>, user: Option<String>, print_url: bool) -> Result<()> {
    let page = match job {
        Some(id) => Some(format!("/jobs/{}", client.job(&id).await?.id)),
        None => None,
    };
    let is_for_here = !print_url && user.is_none();
    let link = client.sign_in_link(&NewSignInLink { user }, page.as_deref()).await?;
    open_link(&link, is_for_here)
}

pub fn open_link(link: &str, is_for_here: bool) -> Result<()> {
    // Without a display, a text browser would take the terminal and use up the link.
    let has_display = !cfg!(target_os = "linux")
        || ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some());
    if is_for_here && has_display && webbrowser::open(link).is_ok() {
        eprintln!("afloat: it is opening in your browser; --print-url prints a link instead");
        return Ok(());
    }
    if is_for_here {
        eprintln!("afloat: there is no browser to open here. This link works once, within 15 minutes:");
    }
    print::line(link)
}
